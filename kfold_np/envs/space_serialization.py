"""Spaces as JSON, so that a stored policy loads without its environment."""

import json
from functools import lru_cache
from typing import Any

import numpy as np
from gymnasium import spaces

from kfold_np.envs.spaces import Space, Spaces
from kfold_np.errors import InputError
from kfold_np.numerics import Array


@lru_cache(maxsize=1)  # Every checkpoint of a run has the same spaces.
def serialize_spaces(env_spaces: Spaces) -> bytes:
    descriptions = [_encode_space(env_spaces.observation), _encode_space(env_spaces.action)]
    return json.dumps(descriptions, default=float).encode()  # `default` converts np.longdouble.


class StoredSpaces(Spaces):
    """The inverse of `serialize_spaces`, in which every key of a Dict has become a string."""

    def __init__(self, descriptions: list[Any], action_scale: float) -> None:
        observation, action = map(_decode_space, descriptions)
        super().__init__(observation, action, action_scale)

    def flatten_observation(self, obs: Any) -> Array:
        return super().flatten_observation(
            obs if self.has_box_observations else _stringify_keys(obs)
        )


def check_spaces_match(actual: Spaces, expected: Spaces, source: str) -> None:
    """Require that `actual` matches `expected` (from `source`), except observation bounds."""
    for name, is_exact in (("observation", False), ("action", True)):
        pair = getattr(actual, name), getattr(expected, name)
        if _encode_space(pair[0], is_exact) != _encode_space(pair[1], is_exact):
            path, value, expected_value = _find_difference(f"{name}_space", *pair, is_exact)
            raise InputError(
                f"the environment's {path} is {value!s:.300}, "
                f"but {source} was trained with {expected_value!s:.300}"
            )


def _find_difference(path: str, actual: Any, expected: Any, is_exact: bool) -> tuple[str, Any, Any]:
    """Return the path to the innermost difference between unequal spaces, and its two values."""
    match actual, expected:
        case (spaces.Dict(), spaces.Dict()) | (spaces.Tuple(), spaces.Tuple()):
            parts, expected_parts = _get_subspaces(actual), _get_subspaces(expected)
            if list(parts) != list(expected_parts):
                return f"{path}.keys()", list(parts), list(expected_parts)
            for key, part in parts.items():
                if _encode_space(part, is_exact) != _encode_space(expected_parts[key], is_exact):
                    return _find_difference(f"{path}[{key!r}]", part, expected_parts[key], is_exact)
        case spaces.Box(), spaces.Box():
            if actual.shape != expected.shape:
                return f"{path}.shape", actual.shape, expected.shape
            for name in ("low", "high"):
                bounds, expected_bounds = getattr(actual, name), getattr(expected, name)
                for index in map(tuple, np.argwhere(bounds != expected_bounds).tolist()):
                    values = bounds[index].item(), expected_bounds[index].item()
                    return f"{path}.{name}{list(index)}", *values
    return path, actual, expected


def _get_subspaces(space: Any) -> dict[str | int, Space]:
    """Return the subspaces of a Dict by string key, or the subspaces of a Tuple by index."""
    if isinstance(space, spaces.Dict):
        return {str(key): part for key, part in space.spaces.items()}
    return dict(enumerate(space.spaces))


def _stringify_keys(obs: Any) -> Any:
    if isinstance(obs, dict):
        return {str(key): _stringify_keys(part) for key, part in obs.items()}
    return tuple(map(_stringify_keys, obs)) if isinstance(obs, tuple) else obs


def _encode_space(space: Space, is_exact: bool = True) -> list[Any]:
    """Encode `space` as JSON. If `is_exact` is False, omit the bounds and dtypes."""
    match space:
        case spaces.Box() if not is_exact:
            return ["Box", space.shape]
        case spaces.Box():
            low, high = space.low.astype(object), space.high.astype(object)
            if space.dtype.itemsize < 4:  # Wider types are recognized as unbounded by their values.
                low[~space.bounded_below], high[~space.bounded_above] = -np.inf, np.inf
            return ["Box", low.tolist(), high.tolist(), str(space.dtype)]
        case spaces.Discrete():
            return ["Discrete", int(space.n), int(space.start), is_exact and str(space.dtype)]
        case spaces.MultiDiscrete():
            dtype = is_exact and str(space.dtype)
            return ["MultiDiscrete", space.nvec.tolist(), space.start.tolist(), dtype]
        case spaces.MultiBinary():
            return ["MultiBinary", [int(n) for n in space.shape]]
        case spaces.Text():
            return ["Text", space.max_length, space.min_length, "".join(space.character_list)]
        case spaces.Tuple():
            return ["Tuple", *(_encode_space(part, is_exact) for part in space.spaces)]
        case spaces.OneOf():
            return ["OneOf", *(_encode_space(part, is_exact) for part in space.spaces)]
        case spaces.Dict():
            parts = _get_subspaces(space)
            return ["Dict", *([key, _encode_space(part, is_exact)] for key, part in parts.items())]
    return _encode_space(spaces.flatten_space(space), is_exact)  # A user-defined space.


def _decode_space(description: list[Any]) -> Space:
    match description:
        case ["Box", low, high, dtype]:
            bound_dtype = dtype if np.dtype(dtype).itemsize >= 4 or "float" in dtype else None
            return spaces.Box(np.array(low, bound_dtype), np.array(high, bound_dtype), dtype=dtype)
        case ["Discrete", n, start, dtype]:
            return spaces.Discrete(n, start=start, dtype=dtype)
        case ["MultiDiscrete", nvec, start, dtype]:
            return spaces.MultiDiscrete(nvec, dtype, start=start)
        case ["MultiBinary", shape]:
            return spaces.MultiBinary(shape)
        case ["Text", max_length, min_length, characters]:
            return spaces.Text(max_length, min_length=min_length, charset=characters)
        case ["Tuple", *parts]:
            return spaces.Tuple(map(_decode_space, parts))
        case ["OneOf", *parts]:
            return spaces.OneOf([_decode_space(part) for part in parts])
        case ["Dict", *items]:
            return spaces.Dict([(key, _decode_space(part)) for key, part in items])
    raise ValueError(f"unknown space {description!s:.60}")
