"""Tabular policies and baselines for the training code, on one-hot observations."""

import numpy as np

from kfold_np.audit.mdp import MDP
from kfold_np.core.baselines import BaselineState
from kfold_np.core.batch import Batch
from kfold_np.core.categorical import CategoricalPolicy
from kfold_np.core.policy import Policy
from kfold_np.core.returns import returns_to_go
from kfold_np.numerics import Array
from kfold_np.numerics.mlp import MLP


def build_tabular_policy(probabilities: Array) -> tuple[Policy, Array]:
    """Return the policy and θ for `probabilities` (S, A). The first S·A entries of θ are logits."""
    S, A = probabilities.shape
    logits = np.log(np.maximum(probabilities, 1e-300))
    policy = CategoricalPolicy(MLP((S, A), tanh_layer_count=0), np.array(A))
    return policy, np.append(logits, np.zeros(A))


class TabularBaseline:
    """b(s) = the mean return-to-go of the training steps in state s, or 0 if there are none."""

    def init(self, obs_size: int, rng: np.random.Generator) -> BaselineState:
        return {"b": np.zeros(obs_size)}

    def fit(self, state: BaselineState, obs: Array, t: Array, G: Array) -> BaselineState:
        return {"b": G @ obs / np.maximum(obs.sum(0), 1)}

    def predict(self, state: BaselineState, obs: Array, t: Array) -> Array:
        return obs @ state["b"]


def compute_tabular_advantages(
    mdp: MDP, b: Array | float, batch: Batch, weighted: bool = True
) -> Array:
    """γᵗ (G − b), (n,), for a fixed scalar or table (horizon, S) b. `weighted` enables γᵗ."""
    table = np.broadcast_to(b, (mdp.horizon, len(mdp.start)))
    A = returns_to_go(batch.rewards, batch.lengths, mdp.gamma) - table[batch.t, batch.obs.argmax(1)]
    return mdp.gamma**batch.t * A if weighted else A
