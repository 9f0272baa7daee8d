"""The docs' links resolve, their examples run, and their tables match the code."""

import ast
import re
import shlex
import sys
from pathlib import Path

import pytest
from helpers import ROOT
from mutate import MUTANTS

from kfold_np.cli.main import parse_arguments
from kfold_np.config.hyperparameters import DEFAULTS
from kfold_np.config.options import format_flag
from kfold_np.config.presets import PRESETS
from kfold_np.storage.progress import COLUMNS
from kfold_np.utils.parsing import format_value

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
TEXT = {page.name: page.read_text("utf-8") for page in PAGES}
parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=TEXT)


def find_code_blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def find_commands(text):
    lines = "".join(find_code_blocks(text, "sh")).replace("\\\n", " ").splitlines()
    found = (re.search(r"python run\.py([^;]*)", line) for line in lines)
    return [shlex.split(match[1], comments=True) for match in found if match]


def list_definitions(source):
    for node in ast.parse(source).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
            yield from (f"{node.name}.{x.name}" for x in node.body if hasattr(x, "name"))


@parametrize_pages
def test_markdown_link_targets_exist(page):
    for label, target in re.findall(r"\[([^]]*)\]\((?!http)([^)]+)\)", TEXT[page.name]):
        file, _, anchor = target.partition("#")
        path = page.parent / file if file else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
        if path.suffix == ".py" and ".py" not in label:
            assert label.strip("`") in list_definitions(path.read_text("utf-8")), label


@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    [
        pytest.param(code, id=f"{name}-{i}")
        for name, text in TEXT.items()
        for i, code in enumerate(find_code_blocks(text, "python"))
        if "gym.register" not in code
    ],
)
def test_python_example_runs(code, no_figures):
    exec(code, {"__name__": "example"})


@pytest.mark.slow
def test_example_environment_learns_with_the_documented_command(cli, no_figures, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    text = TEXT["extending.md"]
    Path("slider.py").write_text(
        next(x for x in find_code_blocks(text, "python") if "gym.register" in x), "utf-8"
    )
    status, out, _ = cli(*find_commands(text)[0])
    returns = [float(x) for x in re.findall(r"return +(\S+)  KL", out)]
    assert status == 0 and returns[-1] > returns[0] / 2


def test_documented_commands_parse():
    documented = [words for text in TEXT.values() for words in find_commands(text)]
    assert {parse_arguments(words).command for words in documented} >= {
        "train",
        "sweep",
        "report",
        "audit",
    }


def test_reference_lists_every_flag_with_its_default():
    text = TEXT["reference.md"]
    for name, default in DEFAULTS.items():
        shown = "" if default is None or default is False else format_value(default)
        assert f"| `{format_flag(name)}` | {shown} |" in text


def test_reference_lists_every_preset():
    text = TEXT["reference.md"]
    for name, settings in PRESETS.items():
        row = next(line for line in text.splitlines() if line.startswith(f"| `{name}` |"))
        for key, value in settings.items():
            if isinstance(value, bool):
                assert format_flag(key if value else f"no_{key}") in row
            else:
                assert (
                    f"{format_flag(key)} {format_value('none' if value is None else value)}" in row
                )


def test_reference_lists_every_log_column():
    text = TEXT["reference.md"]
    assert all(f"`{column}`" in text for column in COLUMNS)


@pytest.mark.parametrize("mutant", MUTANTS.values(), ids=MUTANTS)
def test_mutant_matches_exactly_one_location_in_the_source(mutant):
    assert (ROOT / "kfold_np" / mutant.path).read_text("utf-8").count(mutant.original) == 1
