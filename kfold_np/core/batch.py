"""A batch of complete trajectories, and its partition into folds."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kfold_np.numerics import Array

DIAGNOSTIC_ROW_COUNT = 1000


@dataclass(frozen=True)
class Batch:
    """N trajectories with n steps in total, concatenated along the first axis."""

    obs: Array  # (n, d). In an update, these are the normalized inputs of the policy.
    actions: Array  # (n, action dimension) or (n,), as sampled: before scaling and clipping.
    rewards: Array  # (n,)
    lengths: Array  # (N,)
    last_obs: Array  # (N, d): the observation after each trajectory's last step.
    terminated: Array  # (N,): False where the trajectory was truncated.
    action_masks: Array | None = None  # (n, logits): True where an action was valid.
    groups: Array | None = None  # (N,): equal integers where the environment seed was shared.

    @property
    def N(self) -> int:
        return len(self.lengths)

    @cached_property
    def t(self) -> Array:
        """The index of each step within its trajectory, (n,)."""
        starts = self.lengths.cumsum() - self.lengths
        return np.arange(len(self.rewards)) - starts.repeat(self.lengths)

    def total_rewards(self) -> Array:
        """The undiscounted return Σₜ rₜ of each trajectory, (N,)."""
        return np.add.reduceat(self.rewards, self.lengths.cumsum() - self.lengths)

    def get_step_mask(self, selected: Array) -> Array:
        """Expand a boolean mask over trajectories, (N,), to a mask over their steps, (n,)."""
        return selected.repeat(self.lengths)

    def get_diagnostic_rows(self) -> Array | slice:
        """Return up to `DIAGNOSTIC_ROW_COUNT` random rows, for a statistic that is only logged."""
        n = len(self.rewards)
        if n <= DIAGNOSTIC_ROW_COUNT:
            return slice(None)
        return np.random.default_rng(n).choice(n, DIAGNOSTIC_ROW_COUNT, replace=False)

    def get_action_masks(self, rows: Array | slice) -> Array | None:
        """Return `action_masks[rows]`, or None if the batch has no action masks."""
        return None if self.action_masks is None else self.action_masks[rows]

    def select_trajectories(self, selected: Array) -> Batch:
        """Return the trajectories where the boolean mask `selected` (N,) is True."""
        rows = self.get_step_mask(selected)
        per_step = self.obs[rows], self.actions[rows], self.rewards[rows]
        per_trajectory = self.lengths[selected], self.last_obs[selected], self.terminated[selected]
        groups = None if self.groups is None else self.groups[selected]
        return Batch(*per_step, *per_trajectory, self.get_action_masks(rows), groups)


def partition_trajectories(N: int, K: int) -> list[Array]:
    """Return K boolean masks (N,). Trajectory i is in fold i mod K, regardless of its contents."""
    if not 1 <= K <= N:
        raise ValueError(f"expected 1 <= K <= N, got K={K} and N={N}")
    return [np.arange(N) % K == k for k in range(K)]
