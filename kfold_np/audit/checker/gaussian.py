"""`check_gaussian_loss`: a loss for continuous actions, by quadrature on a one-step problem."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from kfold_np.audit.checker.expectation import Problem, compute_weighted_moments
from kfold_np.audit.checker.frameworks import Loss, differentiate_loss
from kfold_np.audit.checker.losses import parse_coefficient
from kfold_np.audit.checker.prompts import DEFAULT_TARGET
from kfold_np.audit.checker.result import CheckResult
from kfold_np.audit.checker.runner import CheckRunner
from kfold_np.numerics import Array
from kfold_np.utils.parsing import make_choice_parser, parse_value

MEAN, STD = 0.3, 0.8
# The integrand is smooth between the clip's bounds ±1. The density beyond 7σ is below 10⁻¹¹.
BREAKPOINTS = (MEAN - 7 * STD, -1, 1, MEAN + 7 * STD)
NODES_PER_INTERVAL = 15


class GaussianBatch(NamedTuple):
    """B one-step episodes with a scalar action."""

    outputs: Any  # (B, 2): the policy's mean and log standard deviation.
    samples: Any  # (B,): u ~ Normal(mean, exp(log_std)).
    actions: Any  # (B,): clip(u, −1, 1) or tanh(u), as the environment receives it.
    rewards: Any  # (B,): the reward r(a).

    @property
    def mean(self) -> Any:
        return self.outputs[:, 0]

    @property
    def log_std(self) -> Any:
        return self.outputs[:, 1]


def check_gaussian_loss(
    f: Loss, framework: str = "torch", squash: str = "clip", entropy_coefficient: float = 0.0
) -> CheckResult:
    """Check whether E ∇loss = −∇ E[r(a) − α log π], on batches of two episodes.

    Args:
        f: maps a `GaussianBatch` to a scalar loss, a mean over its episodes.
        framework: "torch" or "jax", or "numpy" for an f that returns ∂loss/∂outputs.
        squash: how a sample u becomes an action a: "clip" or "tanh".
        entropy_coefficient: the weight α of the entropy bonus. π is the density of a with "tanh",
            and of u with "clip".
    """
    squash = parse_value("squash", make_choice_parser("clip", "tanh"), squash)
    alpha = parse_value("entropy_coefficient", parse_coefficient, entropy_coefficient)
    gradient = differentiate_loss(f, framework)
    u, p = _build_quadrature()
    z, actions = (u - MEAN) / STD, np.tanh(u) if squash == "tanh" else np.clip(u, -1, 1)
    rewards = 3 + actions - 2 * actions**2
    episodes = GaussianBatch(np.tile([MEAN, np.log(STD)], (len(u), 1)), u, actions, rewards)
    log_pi = _compute_log_density(u) + (2 * np.log(np.cosh(u)) if squash == "tanh" else 0)
    scores = np.column_stack([z / STD, z**2 - 1])
    target = compute_weighted_moments((rewards - alpha * log_pi)[:, None] * scores, p)

    def compute_gradients(batches: Array) -> Array:
        return -np.array(
            [gradient(GaussianBatch(*(x[row] for x in episodes))).sum(0) for row in batches]
        )

    header = ["episode", "probability", "sample", "action", "reward"]
    problem = Problem(
        name=f"Gaussian with {squash}",
        groups=[p],
        compute_gradients=compute_gradients,
        targets={DEFAULT_TARGET: target},
        max_size=2,
        max_batch_count=len(p) ** 2,
        max_length=1,
        can_rotate=True,
        fields={"mean": MEAN, "std": STD, "squash": squash},
        trajectory_table=[header, *zip(range(len(p)), p, u, actions, rewards)],
    )
    return CheckRunner([f], [problem], [DEFAULT_TARGET]).run_check([2])


def _build_quadrature() -> tuple[Array, Array]:
    """Return Gauss–Legendre nodes u and weights p such that E h(u) = Σ p h(u)."""
    nodes, weights = np.polynomial.legendre.leggauss(NODES_PER_INTERVAL)
    u = np.concatenate([(a + b + (b - a) * nodes) / 2 for a, b in pairwise(BREAKPOINTS)])
    p = np.outer(np.diff(BREAKPOINTS), weights).ravel() * np.exp(_compute_log_density(u))
    return u, p / p.sum()


def _compute_log_density(u: Array) -> Array:
    return -0.5 * ((u - MEAN) / STD) ** 2 - np.log(STD * np.sqrt(2 * np.pi))
