"""Conversion of a caller's arguments to arrays, with errors that name the argument."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from kfold_np.errors import InputError
from kfold_np.numerics import Array

type Observations = ArrayLike | Mapping[str, Observations]
type Shape = tuple[int, ...]


def parse_array(name: str, values: ArrayLike, shape: Shape | None = None) -> Array:
    """Return `values` as a numeric array, and validate it against `shape` if that is given."""
    try:
        array = np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:  # For example, a tensor on a GPU.
        raise InputError(f"cannot convert {name} to a numeric array: {error}") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must be a numeric array, got dtype {array.dtype}")
    if shape is not None and array.shape != shape:
        raise InputError(f"expected {name}.shape == rewards.shape == {shape}, got {array.shape}")
    return array


def parse_flags(name: str, values: ArrayLike, shape: Shape) -> Array:
    """Return `values` as a boolean array of `shape`."""
    array = parse_array(name, values, shape)
    if (invalid := array[~np.isin(array, (0, 1))]).size:
        raise InputError(f"{name} must contain only booleans, or 0 and 1, got {invalid[0]}")
    return array == 1


def parse_observations(obs: Observations, shape: Shape, name: str = "obs") -> Array:
    """Return `obs` as features, (*shape, d). Dictionary values are concatenated in key order."""
    if isinstance(obs, Mapping):
        if not obs:
            raise InputError(f"{name} is an empty dictionary, expected at least one array")
        keys = sorted(obs, key=str)
        parts = [parse_observations(obs[key], shape, f"{name}[{key!r}]") for key in keys]
        return np.concatenate(parts, axis=-1)
    array = parse_array(name, obs)
    if array.shape[: len(shape)] != shape:
        raise InputError(
            f"expected {name}.shape to start with rewards.shape == {shape}, got {array.shape}"
        )
    dtype = np.result_type(array.dtype, np.float32)  # Images are converted to float32, not float64.
    return array.reshape(*shape, -1).astype(dtype, copy=False)


def require_finite(name: str, values: Array) -> Array:
    if (invalid := values[~np.isfinite(values)]).size:
        raise InputError(f"{name} must be finite, got {invalid[0]}")
    return values
