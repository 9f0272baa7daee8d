"""The leaves of a nested JSON value, addressed by keys such as "files.0"."""

from collections.abc import Iterator, Mapping
from typing import Any


def iterate_json_leaves(value: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield ("a.0", 1) and ("b", 2) for {"a": [1], "b": 2}. An empty container is a leaf."""
    if not (value and isinstance(value, dict | list)):
        yield prefix[:-1], value
        return
    for name, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from iterate_json_leaves(item, f"{prefix}{name}.")


def replace_json_leaves(value: Any, replacements: Mapping[str, Any], prefix: str = "") -> Any:
    """Return a copy of `value` with `replacements`, keyed as in `iterate_json_leaves`."""
    if isinstance(value, dict):
        return {k: replace_json_leaves(x, replacements, f"{prefix}{k}.") for k, x in value.items()}
    if isinstance(value, list):
        return [replace_json_leaves(x, replacements, f"{prefix}{i}.") for i, x in enumerate(value)]
    return replacements.get(prefix[:-1], value)
