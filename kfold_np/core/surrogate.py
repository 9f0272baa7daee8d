"""The policy gradient, and the surrogate objective that the step rules maximize."""

from collections.abc import Callable

import numpy as np

from kfold_np.core.batch import Batch
from kfold_np.core.policy import Policy
from kfold_np.numerics import Array


class Surrogate:
    """L(θ′) = (1/N) Σᵢ Aᵢ (π_θ′(aᵢ|sᵢ) / π_θ(aᵢ|sᵢ) − 1), over the n steps of a batch.

    `theta` (P,) is the θ that sampled the batch, and A (n,) are the advantages.
    """

    def __init__(self, policy: Policy, theta: Array, batch: Batch, A: Array) -> None:
        self.policy, self.theta, self.batch, self.A = policy, theta, batch, A.astype(theta.dtype)
        self.pi = policy(theta, batch.obs, batch.action_masks)

    def gradient(self) -> Array:
        """The policy gradient g = ∇L(θ) = (1/N) Σᵢ Aᵢ ψᵢ, (P,).

        The divisor is N, which is fixed before sampling. Dividing by the random n would add bias.
        """
        return self.pi.compute_weighted_score(self.batch.actions, self.A) / self.batch.N

    def compute_entropy_gradient(self) -> Array:
        """(1/N) Σᵢ ∇θ H(π_θ(·|sᵢ)), (P,): the gradient of an entropy bonus, normalized like g."""
        return self.pi.compute_entropy_gradient() / self.batch.N

    def fisher_product(self, v: Array) -> Array:
        """F v = (1/n) Σᵢ Fᵢ v, (P,), for v (P,). F is the Hessian of the mean KL at θ′ = θ."""
        return self.pi.fisher_product(v) / len(self.A)

    def subsample_fisher(self, stride: int, rng: np.random.Generator) -> Callable[[Array], Array]:
        """Return v ↦ F v, estimated from one state in each block of `stride` consecutive steps.

        The state is drawn at random, because a fixed offset would alias with periodic states.
        """
        starts = np.arange(0, len(self.A), stride)
        rows = rng.integers(starts, np.minimum(starts + stride, len(self.A)))
        pi = self.policy(self.theta, self.batch.obs[rows], self.batch.get_action_masks(rows))
        return lambda v: pi.fisher_product(v) / len(rows)

    @np.errstate(all="ignore")  # An extreme θ′ gives inf or NaN, which the callers reject.
    def gain_and_kl(self, new_theta: Array) -> tuple[float, float]:
        """Return L(θ′) and the mean KL(π_θ‖π_θ′) over the states, for θ′ = `new_theta` (P,)."""
        new, a = self.policy(new_theta, self.batch.obs, self.batch.action_masks), self.batch.actions
        gain = self.A @ np.expm1(new.log_prob(a) - self.pi.log_prob(a)) / self.batch.N
        return float(gain), float(self.pi.kl(new).mean())
