"""A digest of a user's function, class or instance, from its code and its parameters.

The digest is equal in every process. It excludes seeds, so that all runs of one condition share a
digest, and variables that the object mutates, such as a counter.
"""

import dis
import hashlib
import re
import sys
import sysconfig
from argparse import Namespace
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import pairwise
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

# The prefix is a nested estimator's name.
SEED_PATTERN = re.compile(r"(\w+__)?(seed|random_state)")
MUTATING_METHODS = ("append", "extend", "add", "update", "setdefault", "pop", "clear")
MAX_DEPTH = 20


def compute_object_digest(value: Any) -> str:
    return _compute_digest(value, {}, 0)


def _compute_digest(value: Any, visited: dict[int, tuple[Any, str]], depth: int) -> str:
    """Return the digest of `value`.

    `visited` caches each object with its digest, which breaks reference cycles and prevents id
    reuse.
    """
    if id(value) not in visited and depth < MAX_DEPTH:
        visited[id(value)] = value, "cycle"
        description, children = _decompose_object(value)
        digests = [_compute_digest(child, visited, depth + 1) for child in children]
        if isinstance(value, set | frozenset):
            digests.sort()
        visited[id(value)] = (
            value,
            hashlib.sha256(ascii([description, digests]).encode()).hexdigest(),
        )
    return visited.get(id(value), (value, "too deep"))[1]


def _decompose_object(value: Any) -> tuple[Any, Iterable[Any]]:
    """Return a primitive representation of `value`, and the objects that `value` depends on."""
    match value:
        case str() | bytes() | int() | float() | None:
            return repr(value), []
        case list() | tuple() | set() | frozenset():
            return "collection", value
        case dict():
            items = sorted(value.items(), key=lambda item: repr(item[0]))
            return "dict", [item for item in items if not SEED_PATTERN.fullmatch(str(item[0]))]
        case np.ndarray() if not value.dtype.hasobject:
            return (value.shape, value.dtype.str, hashlib.sha256(value.tobytes()).digest()), []
        case partial():
            return "partial", [value.func, value.args, value.keywords]
        case MethodType():
            return "method", [value.__func__, value.__self__]
        case staticmethod() | classmethod():
            return "method", [value.__func__]
        case property():
            return "property", [value.fget]
        case ModuleType():
            return value.__name__, []
        case CodeType():
            return (value.co_code, value.co_names), value.co_consts
        case FunctionType():
            return value.__name__, _get_function_dependencies(value)
        case type() if _is_library_object(value):
            return (value.__module__, value.__qualname__), []
        case type():
            attributes = _drop_modified_attributes(vars(value), value, include_init=True)
            return value.__name__, [value.__bases__, attributes]
    if hasattr(type(value), "get_params"):  # A scikit-learn estimator, without its fitted state.
        return "estimator", [type(value), value.get_params()]
    # A decorated function, as from functools.cache.
    if "__wrapped__" in getattr(value, "__dict__", ()):
        return "wrapper", [value.__wrapped__]
    if isinstance(value, Namespace | SimpleNamespace) or not _is_library_object(type(value)):
        slots = {name: getattr(value, name, None) for name in getattr(value, "__slots__", ())}
        attributes = getattr(value, "__dict__", slots)
        return "instance", [type(value), _drop_modified_attributes(attributes, type(value))]
    return re.sub(r"0x[0-9a-fA-F]+", "", repr(value)), []  # Strip the memory address.


def _get_function_dependencies(function: FunctionType) -> list[Any]:
    """Return the code, the defaults, and the values of the free and global variables."""
    code, variables = function.__code__, {}
    for name, cell in zip(code.co_freevars, function.__closure__ or ()):
        with suppress(ValueError):  # The variable is not assigned yet.
            variables[name] = cell.cell_contents
    if _is_library_object(function):
        return [function.__module__, variables]
    global_names = {x.argval for x in _iterate_instructions(code) if x.opname == "LOAD_GLOBAL"}
    variables |= {name: x for name, x in function.__globals__.items() if name in global_names}
    for name in _find_modified_names(code, "GLOBAL", "DEREF"):
        variables.pop(name, None)
    names = code.co_varnames[: code.co_argcount]
    defaults = dict(zip(reversed(names), reversed(function.__defaults__ or ())))
    return [code, defaults, function.__kwdefaults__, variables]


def _drop_modified_attributes(
    attributes: Mapping[str, Any], cls: type, include_init: bool = False
) -> dict[str, Any]:
    """Remove the `attributes` that a method of `cls` mutates, and Python's special attributes."""
    modified = {
        attribute
        for base in cls.__mro__
        for name, method in vars(base).items()
        if isinstance(method, FunctionType) and (include_init or not name.endswith("init__"))
        for attribute in _find_modified_names(method.__code__, "ATTR")
    }
    modified.add("__annotate_func__")  # Its closure contains the module name.
    return {
        name: value
        for name, value in attributes.items()
        if name not in modified and (not name.startswith("__") or isinstance(value, FunctionType))
    }


def _find_modified_names(code: CodeType, *opcode_suffixes: str) -> Iterator[str]:
    """Yield the names that `code` assigns, or on which it calls one of `MUTATING_METHODS`."""
    for first, second in pairwise(_iterate_instructions(code)):
        is_mutated = second.opname == "LOAD_ATTR" and second.argval in MUTATING_METHODS
        if first.opname.endswith(opcode_suffixes) and (is_mutated or "STORE" in first.opname):
            yield first.argval


def _iterate_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Yield the bytecode instructions of `code`, including those of nested functions."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_instructions(constant)


def _is_library_object(definition: type | FunctionType) -> bool:
    """Return whether `definition` is in the standard library, an installed package or kfold_np."""
    module_name = str(definition.__module__)
    path = str(getattr(sys.modules.get(module_name), "__file__", ""))
    is_installed = path.startswith((sysconfig.get_path("purelib"), sysconfig.get_path("platlib")))
    return is_installed or module_name.partition(".")[0] in {*sys.stdlib_module_names, "kfold_np"}
