"""Step rules: each maps a surrogate objective L at θ to new parameters. PPO is in ppo.py."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kfold_np.core.surrogate import Surrogate
from kfold_np.errors import RunError
from kfold_np.numerics import Array
from kfold_np.numerics.cg import conjugate_gradient

MAX_BACKTRACKS, BACKTRACK_FACTOR = 15, 0.8
DIVERGENCE_KL = 20.0  # A step with this KL divergence discards the learned policy.


class Step(NamedTuple):
    theta: Array  # The new θ, (P,).
    note: str = ""  # The reason that θ is unchanged, or "" if it changed.


StepRule = Callable[[Surrogate, np.random.Generator], Step]


def take_tnpg_step(
    L: Surrogate,
    rng: np.random.Generator,
    *,
    max_kl: float,
    damping: float,
    cg_iterations: int,
    cg_stride: int,
) -> Step:
    """Truncated natural policy gradient: solve (F + damping · I) x = g, and scale x to KL = δ.

    Args:
        L: provides θ, the gradient g (P,) and Fisher-vector products.
        rng: draws the states from which F is estimated.
        max_kl: δ.
        damping: the constant added to the diagonal of F. config/task_defaults.py sets its default.
        cg_iterations: the number of conjugate gradient iterations.
        cg_stride: F is estimated from one state per `cg_stride` steps.
    """
    g, F = normalize_max_abs(L.gradient()), L.subsample_fisher(cg_stride, rng)
    x = conjugate_gradient(lambda v: F(v) + damping * v, g, cg_iterations)
    return scale_step_to_kl(L, x, max_kl)


def take_trpo_step(
    L: Surrogate,
    rng: np.random.Generator,
    *,
    max_kl: float,
    damping: float,
    cg_iterations: int,
    cg_stride: int,
) -> Step:
    """Trust region policy optimization: `take_tnpg_step`, followed by `run_line_search`."""
    proposal = take_tnpg_step(
        L, rng, max_kl=max_kl, damping=damping, cg_iterations=cg_iterations, cg_stride=cg_stride
    )
    return run_line_search(L, proposal, max_kl)


def take_vpg_step(
    L: Surrogate, rng: np.random.Generator, *, max_kl: float, learning_rate: float | None
) -> Step:
    """Vanilla policy gradient: θ + α g, where α = `learning_rate`.

    No constant α is valid for every reward scale. If `learning_rate` is None, α is determined by
    δ = `max_kl` and a line search.
    """
    if learning_rate is None:
        proposal = scale_step_to_kl(L, normalize_max_abs(L.gradient()), max_kl)
        return run_line_search(L, proposal, max_kl)
    theta = L.theta + learning_rate * L.gradient()
    _, kl = L.gain_and_kl(theta)
    if not kl < DIVERGENCE_KL:
        raise RunError(
            f"the VPG step diverged and was discarded: KL={kl:.2g} at the learning rate "
            f"{learning_rate:.2g}; lower the learning rate or leave it unset"
        )
    return Step(theta)


def normalize_max_abs(g: Array) -> Array:
    """g / max|g|, (P,), which keeps gᵀg within float32's range. δ determines the step length."""
    return g / np.abs(g).max() if g.any() else g


def scale_step_to_kl(L: Surrogate, x: Array, max_kl: float) -> Step:
    """θ + s with s = x √(2δ / xᵀF x), for a direction x (P,) and δ = `max_kl`.

    To second order, the KL divergence of this step is sᵀF s / 2 = δ.
    """
    if not x.any():
        return Step(L.theta, "zero gradient")
    xFx = x @ L.fisher_product(x)
    if not xFx > 0:
        return Step(L.theta, "no positive curvature")
    return Step(L.theta + x * np.sqrt(2 * max_kl / xFx))


def run_line_search(L: Surrogate, proposal: Step, max_kl: float) -> Step:
    """θ + 0.8ʲ s for the first j with L > 0 and KL ≤ `max_kl`, for the proposed step s (P,)."""
    if proposal.note:
        return proposal
    s = proposal.theta - L.theta
    for j in range(MAX_BACKTRACKS):
        theta = L.theta + BACKTRACK_FACTOR**j * s
        gain, kl = L.gain_and_kl(theta)
        if gain > 0 and kl <= max_kl:
            return Step(theta)
    return Step(L.theta, "line search failed")
