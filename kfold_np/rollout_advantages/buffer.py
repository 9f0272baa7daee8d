"""The division of a rollout buffer, with T rows and E environment columns, into episodes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from kfold_np.errors import InputError
from kfold_np.numerics import Array
from kfold_np.rollout_advantages.validation import (
    Shape,
    parse_array,
    parse_flags,
    require_finite,
)


@dataclass(frozen=True)
class BufferLayout:
    """The positions of N episodes with n steps in total, ordered by column and then by row.

    An episode is incomplete if the buffer ends before its last step.
    """

    shape: Shape  # The shape of the caller's `rewards`: (T, E), or (T,) for one environment.
    mask: Array  # (E, T): True at the n steps that belong to an episode.
    dones: Array  # (E, T): True at the last step of an episode, and False outside the mask.

    @property
    def env_count(self) -> int:
        return len(self.mask)

    @cached_property
    def incomplete_envs(self) -> Array:
        """(E,): True where the column ends in an incomplete episode."""
        return self.mask[:, -1] & ~self.dones[:, -1]

    @cached_property
    def ends(self) -> Array:
        """(E, T): True at each episode's last step in the buffer."""
        return np.column_stack([self.dones[:, :-1], self.mask[:, -1]])

    @cached_property
    def last_steps(self) -> Array:
        """(N,): the index of each episode's last step among the n steps."""
        return np.flatnonzero(self.ends[self.mask])

    @cached_property
    def lengths(self) -> Array:
        """(N,): each episode's number of steps in the buffer."""
        return np.diff(self.last_steps, prepend=-1)

    @cached_property
    def env_indices(self) -> Array:
        """(N,): each episode's column."""
        return self.ends.nonzero()[0]

    @cached_property
    def episode_indices(self) -> Array:
        """(N,): each episode's index within its column."""
        return self.ends.cumsum(axis=1)[self.ends] - 1

    def gather_steps(self, array: Array) -> Array:
        """Copy the n unmasked steps from `array` (*shape, …) to an array (n, …)."""
        columns = array[None] if len(self.shape) == 1 else array.swapaxes(0, 1)
        return columns[self.mask]

    def scatter_steps(self, values: Array) -> Array:
        """Invert `gather_steps` for `values` (n,), with 0 outside the mask."""
        columns = np.zeros(self.mask.shape)
        columns[self.mask] = values
        return columns.T.reshape(self.shape)


def parse_layout(shape: Shape, dones: ArrayLike, mask: ArrayLike | None) -> BufferLayout:
    """Validate `dones` and `mask` against the `shape` of the rewards."""
    if len(shape) not in (1, 2) or 0 in shape:
        raise InputError(f"expected a non-empty rewards.shape of (T,) or (T, E), got {shape}")
    T = shape[0]
    mask = np.ones(shape, bool) if mask is None else parse_flags("mask", mask, shape)
    mask = mask.reshape(T, -1).T
    dones = parse_flags("dones", dones, shape).reshape(T, -1).T & mask
    if not mask.any():
        raise InputError("mask is False everywhere, expected at least one step")
    if (interrupted := mask[:, :-1] & ~dones[:, :-1] & ~mask[:, 1:]).any():
        column, row = np.argwhere(interrupted)[0]
        raise InputError(
            f"mask is False at row {row + 1} of environment {column}, but dones is False at row "
            f"{row}: mask must be True at every step of an episode, and False only between episodes"
        )
    return BufferLayout(shape, mask, dones)


def gather_last_values(layout: BufferLayout, last_values: ArrayLike | None) -> Array:
    """Return V(sₜ₊₁) at the last row of each incomplete episode, and 0 at the other steps, (n,)."""
    incomplete, values = layout.incomplete_envs, np.zeros(layout.mask.shape)
    if incomplete.any():
        if last_values is None:
            raise InputError(
                f"dones[-1] is False in {incomplete.sum()} of {layout.env_count} environments: "
                "pass complete episodes, or bootstrap with last_values=, which adds bias. dones[t] "
                "must mark an episode's last step, also at a time limit, not the next one's first"
            )
        last_values = parse_array("last_values", last_values).ravel()
        if len(last_values) != layout.env_count:
            raise InputError(
                f"expected {layout.env_count} last_values, one for each environment, "
                f"got {len(last_values)}"
            )
        values[incomplete, -1] = require_finite("last_values", last_values[incomplete])
    return values[layout.mask]


def gather_truncation_values(
    layout: BufferLayout, truncations: ArrayLike | None, values: ArrayLike | None
) -> Array:
    """Return V(sₜ₊₁) at each truncation, and 0 at the other steps, (n,)."""
    if truncations is None and values is None:
        return np.zeros(layout.mask.sum())
    if truncations is None or values is None:
        missing = "truncations" if truncations is None else "truncation_values"
        raise InputError(f"pass truncations and truncation_values together, got {missing}=None")
    truncations = layout.gather_steps(parse_flags("truncations", truncations, layout.shape))
    if (truncations & ~layout.dones[layout.mask]).any():
        raise InputError(
            "truncations is True at a step where dones is False: pass "
            "dones=terminated | truncated and truncations=truncated & ~terminated"
        )
    values = layout.gather_steps(parse_array("truncation_values", values, layout.shape))
    return require_finite("truncation_values", np.where(truncations, values, 0).astype(float))
