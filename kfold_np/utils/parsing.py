"""Parsers that validate a value, given as command-line text or as a Python object.

A parser raises ValueError with a description of the values that it accepts.
"""

import json
import math
import os
import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any

from kfold_np.errors import InputError

type Parser[T] = Callable[[Any], T]


def parse_value[T](name: str, parser: Parser[T], value: Any) -> T:
    """Apply `parser`, and raise an InputError that names the parameter and its value."""
    try:
        return parser(value)
    except ValueError as expected:
        raise InputError(f"{name} must be {expected}, got {value!r:.60}") from None


def make_integer_parser(low: int, high: int) -> Parser[int]:
    def parse_integer(value: Any) -> int:
        with suppress(InvalidOperation):
            number = Decimal(str(value))  # Decimal is exact, and accepts 1e6 and 1_000_000.
            if low <= number <= high and number == int(number):
                return int(number)
        raise ValueError(f"an integer from {low:,} to {high:,}")

    return parse_integer


def make_float_parser(low: float, high: float, *, exclude_low: bool = False) -> Parser[float]:
    def parse_float(value: Any) -> float:
        try:
            number = float(str(value))
        except ValueError:
            number = math.nan
        if not low <= number <= high or (exclude_low and number == low):
            lower_bound = f"above {low:g}, up" if exclude_low else f"from {low:g}"
            raise ValueError(f"a number {lower_bound} to {high:g}")
        return number

    return parse_float


def make_choice_parser(*choices: str) -> Parser[str]:
    def parse_choice(value: Any) -> str:
        choice = str(value).strip().lower()
        if choice not in choices:
            raise ValueError(f"one of {', '.join(choices)}")
        return choice

    return parse_choice


def make_plugin_name_parser(*builtin_names: str) -> Parser[str]:
    """Accept one of `builtin_names`, or an import path of the form module:name."""

    def parse_plugin_name(value: Any) -> str:
        name = str(value).strip()
        if re.fullmatch(r"[\w.]+:[\w.]+", name):
            return name
        if name.lower() not in builtin_names:
            raise ValueError(" or ".join(filter(None, [", ".join(builtin_names), "module:name"])))
        return name.lower()

    return parse_plugin_name


def parse_boolean(value: Any) -> bool:
    if str(value).lower() not in ("true", "false", "1", "0"):
        raise ValueError("true or false")
    return str(value).lower() in ("true", "1")


def parse_text(value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value).strip():
        raise ValueError("a non-empty string")
    return str(os.fspath(value))


def parse_layer_sizes(value: Any) -> tuple[int, ...]:
    sizes = value if isinstance(value, list | tuple) else str(value).replace(",", " ").split()
    with suppress(ValueError):
        if 1 <= len(sizes) <= 8:
            return tuple(map(make_integer_parser(1, 2048), sizes))
    raise ValueError("1 to 8 layer sizes of at most 2,048, such as 64,64")


def parse_iteration(value: Any) -> int | str:
    """Parse `value` as an iteration number or "best"."""
    with suppress(ValueError):
        return "best" if str(value).lower() == "best" else make_integer_parser(0, 10**11)(value)
    raise ValueError("a non-negative integer or best")


def parse_json_object(value: Any) -> dict[str, Any] | None:
    """Parse `value` as a JSON object. Return None for {}, so that it equals an omitted argument."""
    with suppress(TypeError, ValueError, RecursionError):
        result = json.loads(value if isinstance(value, str) else json.dumps(value))
        if isinstance(result, dict):
            return result or None
    raise ValueError('a JSON object, such as {"g": 9.8}')


def format_value(value: Any) -> str:
    """Format a setting's value as it is written on the command line."""
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True)
