"""Continuous actions: a ~ N(μ(s), diag σ²). θ holds the weights of the network μ, then log σ."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from kfold_np.core.policy import Policy
from kfold_np.numerics import Array
from kfold_np.numerics.mlp import MLP


class Gaussian:
    """A `Distribution` at n states, with m action dimensions.

    The actions a and the means μ are (n, m), σ is (m,), and z = (a − μ)/σ.
    """

    def __init__(self, net: MLP, theta: Array, obs: Array) -> None:
        self.weight_count = net.parameter_count
        weights, self.log_sigma = theta[: self.weight_count], theta[self.weight_count :]
        self.output = net(weights, obs)
        self.mu, self.sigma = self.output.y, np.exp(self.log_sigma)

    def log_prob(self, a: Array) -> Array:
        """log π(a|s) = −Σ (z²/2 + log σ + log(2π)/2) over the action dimensions, (n,)."""
        z = (a - self.mu) / self.sigma
        return -(z**2 / 2 + self.log_sigma + math.log(2 * math.pi) / 2).sum(1)

    def kl(self, new: Self) -> Array:
        """KL = Σ (log(σ′/σ) + (σ²/σ′² − 1)/2 + (μ − μ′)²/2σ′²), (n,), where ′ marks `new`."""
        log_ratio = new.log_sigma - self.log_sigma
        mean_shift = (self.mu - new.mu) / new.sigma
        return (log_ratio + np.expm1(-2 * log_ratio) / 2 + mean_shift**2 / 2).sum(1)

    def entropy(self) -> Array:
        """H = Σ (log σ + log(2πe)/2) over the action dimensions, (n,)."""
        return np.full(len(self.mu), (self.log_sigma + math.log(2 * math.pi * math.e) / 2).sum())

    def compute_weighted_score(self, a: Array, A: Array) -> Array:
        """Σᵢ Aᵢ ψᵢ, (P,), for weights A (n,). ∂log π/∂μ = z/σ and ∂log π/∂log σ = z² − 1."""
        z = (a - self.mu) / self.sigma
        weight_gradient = self.output.vjp(A[:, None] * z / self.sigma)
        log_sigma_gradient = A @ (z**2 - 1)
        return np.concatenate([weight_gradient, log_sigma_gradient])

    def compute_entropy_gradient(self) -> Array:
        """Σᵢ ∇θ Hᵢ, (P,). ∂H/∂log σ = 1, and H is independent of the weights."""
        log_sigma_gradient = np.full_like(self.log_sigma, len(self.mu))
        return np.concatenate([np.zeros(self.weight_count, self.mu.dtype), log_sigma_gradient])

    def fisher_product(self, v: Array) -> Array:
        """The Fisher-vector product Σᵢ Fᵢ v, (P,), for v (P,).

        Fᵢ is Jᵀ diag(1/σ²) J for the weights, where J = ∂μᵢ/∂weights, and 2 I for log σ.
        """
        v_weights, v_log_sigma = v[: self.weight_count], v[self.weight_count :]
        weight_product = self.output.vjp(self.output.jvp(v_weights) / self.sigma**2)
        return np.concatenate([weight_product, 2 * len(self.mu) * v_log_sigma])


@dataclass(frozen=True)
class GaussianPolicy(Policy):
    """A diagonal Gaussian policy. It does not support action masks."""

    initial_log_std: float = 0.0

    def init_parameters(self, rng: np.random.Generator) -> Array:
        log_sigma = np.full(self.net.sizes[-1], self.initial_log_std)
        return np.concatenate([self.net.init_weights(rng, output_scale=0.01), log_sigma])

    def __call__(self, theta: Array, obs: Array, masks: Array | None = None) -> Gaussian:
        return Gaussian(self.net, theta, obs)

    def sample_noise(self, theta: Array, rng: np.random.Generator, n: int) -> Array:
        sigma = np.exp(theta[self.net.parameter_count :])
        return sigma * rng.normal(size=(n, len(sigma))).astype(theta.dtype)

    def select_actions(self, y: Array, noise: Array, masks: Array | None = None) -> Array:
        return y + noise

    def interpolate_log_std(self, old: Array, new: Array, rate: float, factor: float) -> Array:
        start = self.net.parameter_count
        log_sigma = (1 - rate) * old[start:] + rate * new[start:] + math.log(factor)
        return np.concatenate([new[:start], log_sigma])
