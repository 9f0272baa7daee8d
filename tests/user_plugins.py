"""User-defined plugins, with the import paths user_plugins:NAME."""

import numpy as np

from kfold_np.core.returns import returns_to_go
from kfold_np.core.steps import Step, take_trpo_step


class MeanRegressor:
    """Stores the fitted mean in an instance attribute, like a scikit-learn regressor."""

    def __init__(self, scale=1.0):
        self.scale = scale

    def fit(self, X, y):
        assert not hasattr(self, "mean"), "fit was called twice on one instance"
        self.mean = y.mean()
        return self

    def predict(self, X):
        return np.full((len(X), 1), self.scale * self.mean)


class InstanceStateBaseline:
    """Invalid: the folds share the attribute `mean`."""

    mean = 0.0

    def init(self, obs_size, rng):
        return {}

    def fit(self, state, obs, t, G):
        self.mean = G.mean()
        return state

    def predict(self, state, obs, t):
        return np.full(len(t), self.mean)


class ClassStateRegressor:
    """Invalid: all instances share the attribute `mean`."""

    def fit(self, X, y):
        ClassStateRegressor.mean = y.mean()

    def predict(self, X):
        return np.full(len(X), self.mean)


def take_wrapped_trpo_step(L, rng, *, max_kl, damping=0.1):
    return take_trpo_step(L, rng, max_kl=max_kl, damping=damping, cg_iterations=10, cg_stride=4)


def take_zero_step(L, rng):
    return Step(L.theta)


def take_nan_step(L, rng):
    return Step(L.theta * np.nan)


def take_scaled_step(L, rng, step_size):
    return Step(L.theta + step_size * L.gradient())


def compute_returns(batch, gamma):
    G = returns_to_go(batch.rewards, batch.lengths, gamma)
    batch.obs[:] = 0  # The step must use the original observations.
    return G
