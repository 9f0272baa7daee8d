"""Proximal policy optimization as a step rule."""

import math

import numpy as np

from kfold_np.core.policy import Distribution
from kfold_np.core.steps import Step
from kfold_np.core.surrogate import Surrogate
from kfold_np.numerics import Array
from kfold_np.numerics.adam import Adam

EPOCH_COUNT, MINIBATCH_SIZE, CLIP_RANGE = 10, 256, 0.2


def take_ppo_step(L: Surrogate, rng: np.random.Generator, *, learning_rate: float) -> Step:
    """Maximize the clipped objective on shuffled minibatches, with a newly initialized Adam."""
    if not L.A.any():
        return Step(L.theta, "zero gradient")
    A = L.A / np.abs(L.A).mean()  # Adam is scale-invariant only for gradients well above its ε.
    batch, a, n = L.batch, L.batch.actions, len(A)
    old_log_prob = L.pi.log_prob(a)
    theta, adam = L.theta, Adam(np.zeros_like(L.theta), np.zeros_like(L.theta))
    for _ in range(EPOCH_COUNT):
        for rows in np.array_split(rng.permutation(n), math.ceil(n / MINIBATCH_SIZE)):
            pi = L.policy(theta, batch.obs[rows], batch.get_action_masks(rows))
            g = compute_clipped_gradient(pi, a[rows], A[rows], old_log_prob[rows])
            theta = theta + learning_rate * adam.compute_direction(g)
    return Step(theta)


def compute_clipped_gradient(pi: Distribution, a: Array, A: Array, old_log_prob: Array) -> Array:
    """∇θ of the mean of min(ρ A, clip(ρ, 1 − ε, 1 + ε) A), where ρ = π(a|s)/π_old(a|s).

    ∇ρ = ρ ψ, and a step contributes 0 once ρ is beyond ε = `CLIP_RANGE` in the direction of A.

    Args:
        pi: π at n states.
        a: the n sampled actions.
        A: the advantages, (n,).
        old_log_prob: log π_old(a|s), (n,).

    Returns:
        The gradient, (P,).
    """
    rho = np.exp(np.minimum(pi.log_prob(a) - old_log_prob, 20))  # The bound prevents overflow.
    is_clipped = np.where(A > 0, rho > 1 + CLIP_RANGE, rho < 1 - CLIP_RANGE)
    return pi.compute_weighted_score(a, np.where(is_clipped, 0, rho * A)) / len(A)
