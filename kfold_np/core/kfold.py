"""One K-fold policy update, by either of the poster's two methods."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from typing import NamedTuple, Protocol

import numpy as np
from numpy.random import Generator

from kfold_np.core.baselines import BaselineState
from kfold_np.core.batch import Batch, partition_trajectories
from kfold_np.core.crossfit import AdvantageEstimate
from kfold_np.core.policy import Distribution, Policy
from kfold_np.core.steps import Step, StepRule
from kfold_np.core.surrogate import Surrogate
from kfold_np.numerics import Array, Map

type BoundPolicy = Callable[[Array], Distribution]  # θ ↦ π_θ at fixed states.


class AdvantageSource(Protocol):
    """`AdvantageEstimator`, or the adapter of a user's advantage function."""

    @property
    def K(self) -> int: ...
    def cross_fit(
        self, states: list[BaselineState], batch: Batch, map: Map
    ) -> AdvantageEstimate: ...


class PolicyUpdate(NamedTuple):
    theta: Array  # The new θ, (P,).
    kl: float  # The mean KL divergence from the old policy to the new one.
    entropy: float  # The old policy's mean entropy.
    note: str
    estimate: AdvantageEstimate


@dataclass(frozen=True)
class KFoldUpdater:
    policy: Policy
    estimator: AdvantageSource
    rule: StepRule
    method: str = "parameters"  # What is averaged over the folds: "parameters" or "gradients".
    target_kl: float | None = None  # If set, the final step is rescaled to this KL divergence.

    def update_policy(
        self,
        theta: Array,
        states: list[BaselineState],
        batch: Batch,
        rng: Generator,
        map: Map = map,
    ) -> PolicyUpdate:
        """Estimate the advantages by cross-fitting, then take one step from θ.

        Args:
            theta: θ, (P,).
            states: the K baseline states.
            batch: trajectories sampled from π_θ.
            rng: passed to the step rule.
            map: distributes the K fits and the K steps.
        """
        estimate = self.estimator.cross_fit(states, batch, map)
        match self.method:
            case "parameters":
                new_theta, note = self.average_parameters(theta, batch, estimate.A, rng, map)
            case "gradients":
                new_theta, note = self.average_gradients(theta, batch, estimate.A, rng)
            case _:
                raise ValueError(
                    f"expected method 'parameters' or 'gradients', got {self.method!r}"
                )
        # The KL divergence is exact where δ constrains it. Elsewhere it is only logged.
        is_exact = self.target_kl or self.method == "gradients"
        rows = slice(None) if is_exact else batch.get_diagnostic_rows()
        policy = partial(self.policy, obs=batch.obs[rows], masks=batch.get_action_masks(rows))
        pi = policy(theta)
        if self.target_kl:
            new_theta = rescale_step(pi, policy, theta, new_theta, self.target_kl)
        kl = compute_mean_kl(pi, policy, new_theta)
        if not np.isfinite(kl):
            new_theta, kl, note = theta, 0.0, "non-finite step"
        return PolicyUpdate(new_theta, kl, float(pi.entropy().mean()), note, estimate)

    def average_parameters(
        self, theta: Array, batch: Batch, A: Array, rng: Generator, map: Map
    ) -> Step:
        """Method 1: θ′ = (1/K) Σₖ θₖ, where θₖ is a step from θ on fold k's advantages A (n,)."""
        folds = partition_trajectories(batch.N, self.estimator.K)
        shared = repeat(batch), repeat(A), repeat(theta)
        steps = list(map(self.step_on_fold, *shared, folds, rng.spawn(len(folds))))
        # Averaging θₖ − θ, rather than θₖ, preserves θ exactly if every step is zero.
        mean_difference = np.mean([step.theta - theta for step in steps], axis=0)
        notes = sorted({step.note for step in steps if step.note})
        return Step(theta + mean_difference, " / ".join(notes))

    def average_gradients(self, theta: Array, batch: Batch, A: Array, rng: Generator) -> Step:
        """Method 2: one step with g = Σₖ (Nₖ/N) gₖ, which is the gradient of the whole batch."""
        return self.rule(Surrogate(self.policy, theta, batch, A), rng)

    def step_on_fold(
        self, batch: Batch, A: Array, theta: Array, fold: Array, rng: Generator
    ) -> Step:
        """Apply the step rule to the trajectories in the mask `fold` (N,)."""
        fold_batch, fold_A = batch.select_trajectories(fold), A[batch.get_step_mask(fold)]
        return self.rule(Surrogate(self.policy, theta, fold_batch, fold_A), rng)


@np.errstate(all="ignore")  # An extreme θ′ gives inf or NaN, which the callers reject.
def compute_mean_kl(pi: Distribution, policy: BoundPolicy, new_theta: Array) -> float:
    """The mean KL(π‖π_θ′) over the states, for θ′ = `new_theta` (P,)."""
    return float(pi.kl(policy(new_theta)).mean())


def rescale_step(
    pi: Distribution, policy: BoundPolicy, theta: Array, new_theta: Array, target_kl: float
) -> Array:
    """Iterate θ′ ← θ + (θ′ − θ) √(target_kl / KL) until the KL is within 1% of `target_kl`.

    The KL divergence is nearly quadratic in the step, so few iterations are needed.
    """
    for _ in range(10):
        ratio = compute_mean_kl(pi, policy, new_theta) / target_kl
        if not 0 < ratio < np.inf or abs(ratio - 1) < 0.01:
            break
        new_theta = theta + (new_theta - theta) / ratio**0.5
    return new_theta
