"""The interface of a policy. gaussian.py and categorical.py implement it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from kfold_np.numerics import Array
from kfold_np.numerics.mlp import MLP


class Distribution(Protocol):
    """π_θ(·|sᵢ) at n states. Fᵢ is the Fisher matrix, and Hᵢ the entropy, at state i."""

    def log_prob(self, a: Array) -> Array: ...  # log π(aᵢ|sᵢ), (n,)
    def kl(self, new: Self) -> Array: ...  # KL(self‖new) at each state, (n,)
    def entropy(self) -> Array: ...  # Hᵢ, (n,)
    def compute_weighted_score(self, a: Array, A: Array) -> Array: ...  # Σᵢ Aᵢ ψᵢ, (P,)
    def compute_entropy_gradient(self) -> Array: ...  # Σᵢ ∇θ Hᵢ, (P,)
    def fisher_product(self, v: Array) -> Array: ...  # Σᵢ Fᵢ v, (P,)


@dataclass(frozen=True)
class Policy(ABC):
    """A family of action distributions, parameterized by a network's output y."""

    net: MLP

    @abstractmethod
    def init_parameters(self, rng: np.random.Generator) -> Array:
        """Draw θ₀ (P,). A small output layer makes the initial policy nearly state-independent."""

    @abstractmethod
    def __call__(self, theta: Array, obs: Array, masks: Array | None = None) -> Distribution:
        """Return π_θ at the states obs (n, d). `masks` (n, outputs) marks the valid actions."""

    @abstractmethod
    def sample_noise(self, theta: Array, rng: np.random.Generator, n: int) -> Array:
        """Draw the noise of n actions, (n, outputs). It is independent of the states."""

    @abstractmethod
    def select_actions(self, y: Array, noise: Array, masks: Array | None = None) -> Array:
        """Return n actions from the outputs y and noise, both (n, outputs). Noise 0 is the mode."""

    def interpolate_log_std(self, old: Array, new: Array, rate: float, factor: float) -> Array:
        """Return the parameters `new` (P,) with σ = factor · σ_old^(1 − rate) · σ_new^rate.

        If the policy has no standard deviation σ, return `new` unchanged.
        """
        return new

    def sample_actions(
        self, theta: Array, obs: Array, rng: np.random.Generator, masks: Array | None = None
    ) -> Array:
        """Draw a ~ π_θ(·|s) at each of the states obs (n, d)."""
        y = self.net(theta[: self.net.parameter_count], obs).y
        return self.select_actions(y, self.sample_noise(theta, rng, len(obs)), masks)
