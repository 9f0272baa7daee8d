"""Gradient error against the policy's step size: the poster's claim, with a known gradient.

An episode has T steps. The action is a ~ N(μ, 1), the reward is a, and the observation is noise,
so J = T μ and ∇J = T. A step from μ = 0 to μ = √(2δ) has the KL divergence δ.
"""

import numpy as np

from kfold_np.audit.nearest_neighbor import NearestNeighbor
from kfold_np.core.batch import Batch
from kfold_np.core.crossfit import AdvantageEstimator
from kfold_np.numerics import Array
from kfold_np.plugins.regressor import RegressorBaseline

T, N = 10, 16  # Steps per episode, and episodes per batch.
STEP_KLS = (0.003, 0.03, 0.3, 1.0)
# Observations differ by less than one time step, so the nearest neighbor has the same t.
BASELINE = RegressorBaseline(NearestNeighbor, time_scale=1, store_training_data=False)
ESTIMATORS = {
    "lagged": AdvantageEstimator(BASELINE, K=1, gamma=1),
    "lagged, centered": AdvantageEstimator(BASELINE, K=1, gamma=1, center=True),
    "same-batch": AdvantageEstimator(BASELINE, K=1, gamma=1, same_batch=True),
    "K = 4": AdvantageEstimator(BASELINE, K=4, gamma=1),
}


def sample_gradients(step_kl: float, batch_count: int, seed: int) -> dict[str, Array]:
    """Return each estimator's g = (1/N) Σ A (a − μ), (batch_count,), at the KL `step_kl`."""
    rng, mu = np.random.default_rng(seed), np.sqrt(2 * step_kl)
    gradients = {name: np.empty(batch_count) for name in ESTIMATORS}
    for i in range(batch_count):
        previous, batch = _sample_batch(0.0, rng), _sample_batch(mu, rng)
        (state,) = ESTIMATORS["lagged"].cross_fit([BASELINE.init(1, rng)], previous).states
        for name, estimator in ESTIMATORS.items():
            A = estimator.cross_fit([state] * estimator.K, batch).A
            gradients[name][i] = A @ (batch.actions - mu) / N
    return gradients


def _sample_batch(mu: float, rng: np.random.Generator) -> Batch:
    obs, actions = rng.random((N * T, 1)), rng.normal(mu, 1, N * T)
    return Batch(obs, actions, actions, np.full(N, T), np.zeros((N, 1)), np.ones(N, bool))
