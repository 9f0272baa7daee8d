"""Importing and inspecting the objects that users name as module:name."""

import inspect
import os
import pkgutil
import sys
from annotationlib import Format
from collections.abc import Callable
from functools import partial
from typing import Any

from kfold_np.errors import InputError


def is_import_path(name: str | None) -> bool:
    return name is not None and ":" in name


def import_object(import_path: str) -> Any:
    add_working_directory_to_path()
    try:
        return pkgutil.resolve_name(import_path)
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise InputError(f"cannot import {import_path!r}: {cause}") from error


def add_working_directory_to_path() -> None:
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())


def get_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return the signature without evaluating annotations, whose names may be undefined."""
    try:
        return inspect.signature(function, annotation_format=Format.STRING)
    except ValueError:  # A compiled function may have no signature, so accept any arguments.
        return inspect.signature(lambda *args, **kwargs: None)


def get_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    return list(get_signature(function).parameters.values())


def get_object_name(target: Any) -> str:
    """Return the name of `target`, unwrapping `partial`. For an instance, return its class name."""
    target = target.func if isinstance(target, partial) else target
    return str(getattr(target, "__name__", type(target).__name__))
