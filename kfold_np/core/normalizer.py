"""Running statistics for observation normalization."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kfold_np.numerics import Array
from kfold_np.numerics.mlp import MLP

CLIP_LOW, CLIP_HIGH = np.array(-10.0), np.array(10.0)


@dataclass(frozen=True)
class Normalizer:
    """s ↦ clip((s − mean)/std, ±10). It is immutable, so sampling and update use equal values."""

    count: int
    mean: Array  # (d,)
    var: Array  # (d,)

    @classmethod
    def create_identity(cls, obs_size: int) -> Normalizer:
        return cls(0, np.zeros(obs_size), np.ones(obs_size))

    @cached_property
    def std(self) -> Array:
        """The standard deviation, (d,). It is ∞ for a constant feature, which normalizes to 0.

        A feature counts as constant if it varies only by rounding error.
        """
        std = np.sqrt(self.var)
        return np.where(std > 1e-12 * np.abs(self.mean), std, np.inf)

    def __call__(self, obs: Array) -> Array:
        # np.clip is slower on small arrays.
        return np.minimum(np.maximum((obs - self.mean) / self.std, CLIP_LOW), CLIP_HIGH)

    def merge_moments(self, counts: Array, means: Array, variances: Array) -> Normalizer:
        """Pool these statistics with N trajectories' `counts` (N,), `means` and `variances` (N, d).

        With weights wⱼ proportional to the counts: mean = Σ wⱼ meanⱼ, and
        var = Σ wⱼ (varⱼ + (meanⱼ − mean)²).
        """
        counts = np.append(self.count, counts)
        means, variances = np.vstack([self.mean, means]), np.vstack([self.var, variances])
        weights = counts / counts.sum()
        mean = weights @ means
        return Normalizer(int(counts.sum()), mean, weights @ (variances + (means - mean) ** 2))


def compensate_mean_shift(net: MLP, theta: Array, old: Normalizer, new: Normalizer) -> Array:
    """Return θ (P,) with the first layer's bias c₀ + ((new.mean − old.mean)/new.std) W₀.

    The actions are then invariant to the mean's shift. Otherwise a policy that stabilizes a state
    near the mean would form a feedback loop with the mean, and both would drift.
    """
    theta = theta.copy()
    W, c, _ = net.split_layers(theta)[0]
    c += (new.mean - old.mean) / new.std @ W
    return theta


def compute_trajectory_moments(obs: Array, lengths: Array) -> tuple[Array, Array, Array]:
    """Return each trajectory's count (N,), mean (N, d) and variance (N, d) of obs (n, d)."""
    starts, counts = lengths.cumsum() - lengths, lengths[:, None]
    means = np.add.reduceat(obs, starts) / counts
    variances = np.add.reduceat((obs - means.repeat(lengths, axis=0)) ** 2, starts) / counts
    return lengths, means, variances
