"""Advantage estimators for language models. docs/audit.md has their sources and verdicts.

Each estimator maps the returns R (N,) to step weights (n,) that are constant within a trajectory.
"""

import numpy as np

from kfold_np.core.batch import Batch
from kfold_np.core.returns import returns_to_go
from kfold_np.numerics import Array

CLIP = 2.0


def rloo(batch: Batch, *, gamma: float) -> Array:
    """REINFORCE leave-one-out: Rᵢ − the mean of the other trajectories' R."""
    R = _compute_discounted_returns(batch, gamma)
    return (R - (R.sum() - R) / (batch.N - 1)).repeat(batch.lengths)


def subtract_group_mean(batch: Batch, *, gamma: float) -> Array:
    """Dr. GRPO: Rᵢ − mean(R), which is (N − 1)/N times RLOO."""
    R = _compute_discounted_returns(batch, gamma)
    return (R - R.mean()).repeat(batch.lengths)


def grpo(batch: Batch, *, gamma: float) -> Array:
    """Group relative policy optimization: (Rᵢ − mean(R)) / (std(R) + 10⁻⁸)."""
    std = _compute_discounted_returns(batch, gamma).std(ddof=1)
    return subtract_group_mean(batch, gamma=gamma) / (std + 1e-8)


def divide_by_length(batch: Batch, *, gamma: float) -> Array:
    """RLOO divided by the trajectory's length: a mean over its steps instead of a sum."""
    return rloo(batch, gamma=gamma) / batch.lengths.repeat(batch.lengths)


def clip_advantages(batch: Batch, *, gamma: float) -> Array:
    """Return the RLOO advantages, clipped to ±`CLIP`."""
    return np.clip(rloo(batch, gamma=gamma), -CLIP, CLIP)


def _compute_discounted_returns(batch: Batch, gamma: float) -> Array:
    """Return each trajectory's discounted return R = Σₜ γᵗ rₜ, (N,)."""
    return returns_to_go(batch.rewards, batch.lengths, gamma)[batch.t == 0]
