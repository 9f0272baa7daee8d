"""Conversion between Gymnasium's spaces and the policy's flat arrays."""

from typing import Any

import numpy as np
from gymnasium import spaces

from kfold_np.errors import InputError
from kfold_np.numerics import Array

type Space = spaces.Space[Any]


class Spaces:
    """Flattens observations, and converts sampled actions to members of the action space."""

    def __init__(self, observation: Space, action: Space, action_scale: float = 1.0) -> None:
        if cause := _find_unflattenable_space(observation, "observation"):
            raise InputError(
                f"{cause}, which has no fixed flat size: remove or convert it with "
                "gymnasium.wrappers.FilterObservation or TransformObservation"
            )
        self.observation, self.action, self.action_scale = observation, action, action_scale
        # The largest distance from a finite bound to the action nearest 0.
        self.max_action_range = 0.0
        self.obs_size = int(spaces.flatdim(observation))
        self.has_box_observations = isinstance(observation, spaces.Box)
        # The categories per discrete action dimension. See core/categorical.py.
        self.category_counts: Array | None = None
        match action:
            case spaces.Discrete():
                self.category_counts, self.start = np.array(action.n, int), np.array(action.start)
            case spaces.MultiDiscrete():
                self.category_counts = action.nvec.ravel().astype(int)
                self.start = action.start.ravel()
            case spaces.MultiBinary():
                self.category_counts, self.start = np.full(spaces.flatdim(action), 2), np.array(0)
            case spaces.Box():
                self._init_box_scaling(action)
            case _:
                raise InputError(
                    f"the action space is {type(action).__name__}, expected Box, Discrete, "
                    "MultiDiscrete or MultiBinary: use gymnasium.wrappers.TransformAction"
                )
        self.batch_shape, self.action_dtype = (-1, *(action.shape or ())), np.dtype(action.dtype)
        self.is_discrete = isinstance(action, spaces.Discrete)
        counts = self.category_counts
        self.continuous_action_dim = int(spaces.flatdim(action)) if counts is None else 0
        self.output_size = self.continuous_action_dim if counts is None else int(counts.sum())

    def _init_box_scaling(self, action: spaces.Box[Any]) -> None:
        low, high = bounds = action.low.ravel(), action.high.ravel()
        is_bounded = get_bounded_dimensions(action).ravel()
        low, high = (np.where(is_bounded, x.astype(float), y) for x, y in ((low, -1), (high, 1)))
        origin = np.clip(0, low, high)
        self.max_action_range = np.maximum(high - origin, origin - low)[is_bounded].max(initial=0)
        if self.action_scale < 1:
            limit = np.where(is_bounded, self.action_scale * self.max_action_range, 1)
            low, high = np.maximum(low, origin - limit), np.minimum(high, origin + limit)
        self.is_rescaled = bool(np.any(low != -1) or np.any(high != 1))
        self.center, self.radius = map(_collapse_constant, ((high + low) / 2, (high - low) / 2))
        # An operation on small arrays takes three times as long if their dtypes differ.
        self.low, self.high = (
            _collapse_constant(x.astype(float) if self.is_rescaled else x) for x in bounds
        )

    def with_action_scale(self, action_scale: float) -> Spaces:
        """Return spaces that map [−1, 1] to at most `action_scale` times the widest range."""
        return Spaces(self.observation, self.action, action_scale)

    def flatten_observation(self, obs: Any) -> Array:
        """Return one raw observation as (obs_size,). The result may share memory with `obs`."""
        flat: Any = (
            np.asarray(obs) if self.has_box_observations else spaces.flatten(self.observation, obs)
        )
        if flat.size != self.obs_size:
            raise InputError(
                f"an observation has {flat.size} values, but its space declares {self.obs_size}"
            )
        return flat.ravel()

    def to_env_actions(self, actions: Array) -> Array:
        """Convert n sampled actions. For a Box, map [−1, 1] to its finite bounds, then clip."""
        if self.category_counts is not None:
            x = actions + self.start
        else:
            x = self.center + self.radius * actions.astype(float) if self.is_rescaled else actions
            x = np.minimum(np.maximum(x, self.low), self.high)  # np.clip is slower on small arrays.
            if self.action_dtype.kind != "f":
                x = x.round()
        if x.dtype != self.action_dtype:
            x = x.astype(self.action_dtype)
        return x if x.ndim == len(self.batch_shape) else x.reshape(self.batch_shape)

    def get_action(self, actions: Array, row: int) -> Any:
        """Return a row of `to_env_actions` as the argument of `env.step`: an int, or an array."""
        return actions.item(row) if self.is_discrete else actions[row, ...]


def get_bounded_dimensions(box: spaces.Box[Any]) -> Array:
    """Return a mask of the dimensions of `box` that have finite bounds.

    Many environments encode an infinite bound as the extreme value of a float or a 32-bit integer.
    """
    if box.dtype.kind == "f":
        extreme = float(min(np.finfo(box.dtype).max, np.finfo(np.float32).max))
    else:
        extreme = np.iinfo(np.int32).max
    magnitude = np.maximum(-box.low.astype(float), box.high.astype(float))
    return box.bounded_below & box.bounded_above & (magnitude < extreme)


def _collapse_constant(x: Array) -> Array:
    """Replace a row of equal values by a scalar, which NumPy broadcasts faster."""
    return np.array(x[0]) if len(set(x.tolist())) == 1 else x


def _find_unflattenable_space(space: Space, path: str) -> str | None:
    """Describe the first subspace without a fixed flat size, by its keys and its type."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        items = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        causes = (_find_unflattenable_space(part, f"{path}[{key!r}]") for key, part in items)
        return next(filter(None, causes), None)
    try:
        spaces.flatdim(space)
    except ValueError, NotImplementedError:
        return f"the space of {path} is {type(space).__name__}"
    return None
