"""Each package imports only from lower layers. CONTRIBUTING.md describes the layers."""

import ast
import sys

import pytest
from helpers import ROOT

LAYERS = [
    {"errors"},
    {"numerics"},
    {"utils", "core", "tasks"},
    {"config", "plugins", "envs"},
    {"sampling", "rollout_advantages"},
    {"storage", "plotting"},
    {"training"},
    {"api"},
    {"audit", "experiments"},
    {"lecture", "one_page"},
    {"cli"},
    {"__init__", "__main__"},
]
LAYER_INDICES = {package: index for index, layer in enumerate(LAYERS) for package in layer}
PACKAGE_DIRECTORY = ROOT / "kfold_np"
MODULE_PATHS = sorted(
    path.relative_to(PACKAGE_DIRECTORY) for path in PACKAGE_DIRECTORY.rglob("*.py")
)


def list_imports(path):
    for node in ast.walk(ast.parse((PACKAGE_DIRECTORY / path).read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_packages_import_only_from_lower_layers():
    violations = [
        f"{path} imports {parts[1]}"
        for path in MODULE_PATHS
        for package in [path.parts[0].removesuffix(".py")]
        for parts in list_imports(path)
        if parts[0] == "kfold_np" and parts[1] not in (package, "__version__")
        if LAYER_INDICES[parts[1]] >= LAYER_INDICES[package]
    ]
    assert violations == []


@pytest.mark.parametrize("package", ["core", "numerics"])
def test_core_and_numerics_depend_only_on_numpy(package):
    paths = [path for path in MODULE_PATHS if path.parts[0] == package]
    libraries = {parts[0] for path in paths for parts in list_imports(path)}
    assert libraries - sys.stdlib_module_names == {"kfold_np", "numpy"}
    assert not libraries & {"os", "sys", "time", "pathlib", "inspect", "argparse"}


@pytest.mark.parametrize(
    ("package", "forbidden"), [("plotting", "config"), ("training", "plotting")]
)
def test_package_does_not_import_forbidden_package(package, forbidden):
    paths = [path for path in MODULE_PATHS if path.parts[0] == package]
    assert paths and not [
        parts for path in paths for parts in list_imports(path) if parts[1:2] == [forbidden]
    ]
