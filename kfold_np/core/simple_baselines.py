"""Baselines with a closed-form fit."""

from dataclasses import dataclass

import numpy as np

from kfold_np.core.baselines import BaselineState
from kfold_np.numerics import Array


class NoBaseline:
    """b = 0."""

    def init(self, obs_size: int, rng: np.random.Generator) -> BaselineState:
        return {"b": np.zeros(())}

    def fit(self, state: BaselineState, obs: Array, t: Array, G: Array) -> BaselineState:
        return state

    def predict(self, state: BaselineState, obs: Array, t: Array) -> Array:
        return np.full(len(t), state["b"])


class ConstantBaseline(NoBaseline):
    """b = the mean of the training returns."""

    def fit(self, state: BaselineState, obs: Array, t: Array, G: Array) -> BaselineState:
        return {"b": np.asarray(G.mean())}


@dataclass(frozen=True)
class LinearBaseline:
    """b = wᵀx on the features x = (s, s², u, u², u³, 1), where u = t/time_scale."""

    time_scale: float
    ridge: float = 1e-5

    def compute_features(self, obs: Array, t: Array) -> Array:
        """Return X, (n, 2d + 4), for obs (n, d) and t (n,)."""
        u = t / self.time_scale
        return np.column_stack([obs, obs**2, u, u**2, u**3, np.ones(len(t))])

    def init(self, obs_size: int, rng: np.random.Generator) -> BaselineState:
        return {"w": np.zeros(2 * obs_size + 4)}

    def fit(self, state: BaselineState, obs: Array, t: Array, G: Array) -> BaselineState:
        """Solve (XᵀX + Λ) w = XᵀG.

        Λ is `ridge` times the diagonal of XᵀX, which makes the fit invariant to feature scales,
        or `ridge` for a feature that is always 0. The intercept is not penalized.
        """
        X = self.compute_features(obs, t)
        XX = X.T @ X
        penalty = self.ridge * np.where(XX.diagonal() > 0, XX.diagonal(), 1)
        penalty[-1] = 0
        return {"w": np.linalg.solve(XX + np.diag(penalty), X.T @ G)}

    def predict(self, state: BaselineState, obs: Array, t: Array) -> Array:
        return self.compute_features(obs, t) @ state["w"]
