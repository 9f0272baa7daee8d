"""The three forms of REINFORCE, and the optimal constant baselines.

The forms take one trajectory's scores ψ (T, P) and discounted rewards r (T,), with rₜ already
multiplied by γᵗ, and return one sample (P,) of ∇J.
"""

import numpy as np

from kfold_np.core.batch import Batch
from kfold_np.core.policy import Policy
from kfold_np.core.returns import returns_to_go
from kfold_np.numerics import Array


def compute_scores(policy: Policy, theta: Array, trajectory: Batch) -> Array:
    """Return the score ψₜ = ∇θ log π(aₜ|sₜ) of each step, (T, P)."""
    pi = policy(theta, trajectory.obs)
    one_hot_weights = np.eye(len(trajectory.t))
    return np.array([pi.compute_weighted_score(trajectory.actions, w) for w in one_hot_weights])


def estimate_trajectory_form(psi: Array, r: Array) -> Array:
    """Return the trajectory form (Σₜ rₜ)(Σₜ ψₜ), (P,)."""
    return r.sum() * psi.sum(0)


def estimate_rewards_form(psi: Array, r: Array) -> Array:
    """Σₜ rₜ Σ_{j ≤ t} ψⱼ. The omitted products of a reward and a later score have mean 0."""
    return r @ psi.cumsum(0)


def estimate_rewards_to_go_form(psi: Array, r: Array) -> Array:
    """Σₜ ψₜ Σ_{j ≥ t} rⱼ: the rewards form with its two sums exchanged."""
    return returns_to_go(r, np.array([len(r)]), 1.0) @ psi


def compute_optimal_constant(u: Array, v: Array, p: Array) -> float:
    """Return the b that minimizes the total variance of u − b v: E[u·v]/E[v·v].

    Rows of u and v (M, P) are outcomes with probabilities p (M,), and E[v] = 0. In the
    trajectory form, u = R ψ and v = ψ, which gives E[R ψ²]/E[ψ²].
    """
    return float(p @ np.vecdot(u, v) / max(p @ np.vecdot(v, v), 1e-300))


def compute_optimal_baseline_per_parameter(u: Array, v: Array, p: Array) -> Array:
    """bᵢ = E[uᵢvᵢ]/E[vᵢ²], (P,), which minimizes each component's variance separately."""
    return p @ (u * v) / np.maximum(p @ v**2, 1e-300)
