"""Reading an environment's action mask, and converting it to one boolean per logit."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kfold_np.envs.factory import Env
from kfold_np.errors import InputError
from kfold_np.numerics import Array

# Maps the latest observation and info to the environment's action mask, or to None.
type MaskReader = Callable[[Any, Any], Any]


def make_mask_reader(env: Env) -> MaskReader:
    """Return a `MaskReader` for `env`. `action_masks()` overrides the key `action_mask`."""
    if env.has_wrapper_attr("action_masks") and callable(
        method := env.get_wrapper_attr("action_masks")
    ):
        return lambda obs, info: method()
    return read_mask_key


def read_mask_key(obs: Any, info: Any = None) -> Any:
    if isinstance(obs, dict) and "action_mask" in obs:
        return obs["action_mask"]
    return info.get("action_mask") if isinstance(info, dict) else None


def parse_action_mask(mask: Any, category_counts: Array) -> Array:
    """Return `mask` as booleans (logits,). If `mask` is None, every action is valid.

    For several action dimensions, `mask` is the concatenation or the sequence of their masks.
    """
    counts = category_counts.ravel()
    if mask is None:
        return np.ones(counts.sum(), bool)
    values = _flatten_mask(mask)
    flags = values.astype(bool)
    if flags.size != counts.sum() or (values.dtype != bool and (flags != values).any()):
        raise InputError(
            f"expected an action mask of {counts.sum()} values that are 0 or 1, one for each "
            f"choice of each action dimension, got {values.size}: {values.tolist()!s:.60}. "
            "To train without masks, add --no-action-masks"
        )
    if not np.logical_or.reduceat(flags, counts.cumsum() - counts).all():
        raise InputError(
            f"the action mask allows no action in a running episode: got {values.tolist()!s:.60}"
        )
    return flags


def _flatten_mask(mask: Any) -> Array:
    """Flatten an array, or nested sequences of arrays whose lengths may differ."""
    if isinstance(mask, tuple | list) and mask and not np.isscalar(mask[0]):
        return np.concatenate([_flatten_mask(part) for part in mask])
    return np.ravel(mask)
