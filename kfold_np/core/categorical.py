"""Discrete actions: one or several independent action dimensions, each with its own softmax.

`category_counts` is the number of categories in each dimension. With one dimension it has the
shape () and the actions have the shape (n,). With m dimensions the shapes are (m,) and (n, m). The
network's output y (n, outputs) is the concatenation of the logits of all dimensions.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from kfold_np.core.policy import Policy
from kfold_np.numerics import Array
from kfold_np.numerics.mlp import MLP

MASKED_LOGIT = -1e30  # Gives p = 0 exactly. Unlike −∞, it gives p log p = 0, not NaN.


def mask_logits(y: Array, masks: Array | None) -> Array:
    """Replace the logits y (n, outputs) by `MASKED_LOGIT` where `masks` is False."""
    return y if masks is None else np.where(masks, y, MASKED_LOGIT)


class Categorical:
    """A `Distribution` at n states. p = softmax(y), (n, outputs), sums to 1 in each dimension.

    A masked action has p = 0, so every formula below holds unchanged over the valid actions.
    """

    def __init__(
        self, net: MLP, theta: Array, obs: Array, category_counts: Array, masks: Array | None = None
    ) -> None:
        self.output = net(theta, obs)
        self.category_counts = category_counts.ravel()
        self.starts = self.category_counts.cumsum() - self.category_counts
        y = mask_logits(self.output.y, masks)
        y = y - self._reduce_per_dimension(np.maximum, y)  # Prevents overflow in exp(y).
        self.log_p = y - np.log(self._reduce_per_dimension(np.add, np.exp(y)))
        self.p = np.exp(self.log_p)

    def _reduce_per_dimension(self, ufunc: np.ufunc, x: Array) -> Array:
        """Replace each entry of x (n, outputs) by the reduction over its action dimension."""
        return ufunc.reduceat(x, self.starts, axis=1).repeat(self.category_counts, axis=1)

    def _get_action_indices(self, a: Array) -> tuple[Array, Array]:
        """Return the row and column indices of the logits of the actions a."""
        return np.arange(len(a))[:, None], self.starts + a.reshape(len(a), -1)

    def log_prob(self, a: Array) -> Array:
        """log π(a|s) = Σ log p(a) over the action dimensions, (n,)."""
        return self.log_p[self._get_action_indices(a)].sum(1)

    def kl(self, new: Self) -> Array:
        """KL = Σ p (log p − log p′), (n,), where ′ marks `new`."""
        return np.vecdot(self.p, self.log_p - new.log_p)

    def entropy(self) -> Array:
        """H = −Σ p log p, (n,)."""
        return -np.vecdot(self.p, self.log_p)

    def compute_logit_gradient(self, a: Array) -> Array:
        """∂log π(a|s)/∂y = onehot(a) − p, (n, outputs)."""
        onehot = np.zeros_like(self.p)
        onehot[self._get_action_indices(a)] = 1
        return onehot - self.p

    def compute_weighted_score(self, a: Array, A: Array) -> Array:
        """Σᵢ Aᵢ ψᵢ, (P,), for weights A (n,). ψᵢ = Jᵀ ∂log π/∂y, where J = ∂yᵢ/∂θ."""
        return self.output.vjp(A[:, None] * self.compute_logit_gradient(a))

    def compute_entropy_gradient(self) -> Array:
        """Σᵢ ∇θ Hᵢ, (P,). Within each action dimension, ∂H/∂y = −p (log p + H)."""
        entropy = -self._reduce_per_dimension(np.add, self.p * self.log_p)
        return self.output.vjp(-self.p * (self.log_p + entropy))

    def fisher_product(self, v: Array) -> Array:
        """The Fisher-vector product Σᵢ Fᵢ v, (P,), for v (P,).

        Fᵢ = Jᵀ M J, where J = ∂yᵢ/∂θ and M is diag p − p pᵀ within each action dimension.
        """
        p, Jv = self.p, self.output.jvp(v)
        return self.output.vjp(p * (Jv - self._reduce_per_dimension(np.add, p * Jv)))


@dataclass(frozen=True)
class CategoricalPolicy(Policy):
    category_counts: Array

    def init_parameters(self, rng: np.random.Generator) -> Array:
        return self.net.init_weights(rng, output_scale=0.01)

    def __call__(self, theta: Array, obs: Array, masks: Array | None = None) -> Categorical:
        return Categorical(self.net, theta, obs, self.category_counts, masks)

    def sample_noise(self, theta: Array, rng: np.random.Generator, n: int) -> Array:
        return rng.gumbel(size=(n, self.category_counts.sum())).astype(theta.dtype)

    def select_actions(self, y: Array, noise: Array, masks: Array | None = None) -> Array:
        """With Gumbel noise, argmax(y + noise) is a sample from softmax(y)."""
        scores = mask_logits(y + noise, masks)
        if self.category_counts.ndim:
            scores = scores.take(self._logit_columns, axis=1)
        return scores.argmax(-1)

    @cached_property
    def _logit_columns(self) -> Array:
        """The column indices of y for each action dimension, padded with the last index.

        The padding is never selected, because argmax returns the first maximum.
        """
        counts = self.category_counts
        starts = counts.cumsum().reshape(counts.shape) - counts
        return starts[..., None] + np.minimum(np.arange(counts.max()), counts[..., None] - 1)
