"""Cross-fitting: each fold's advantages come from a baseline fitted on the other folds."""

from dataclasses import dataclass, replace
from itertools import repeat
from typing import NamedTuple

import numpy as np

from kfold_np.core.baselines import Baseline, BaselineState
from kfold_np.core.batch import Batch, partition_trajectories
from kfold_np.core.returns import center_rewards, compute_gae, returns_to_go
from kfold_np.core.shared_seeds import estimate_correlation, get_cell_labels, predict_residuals
from kfold_np.numerics import Array, Map

ROUNDING_TOLERANCE = 1e-12  # The relative error of a float64 mean over thousands of returns.


class EarlierBatches(NamedTuple):
    """Statistics of earlier batches. They are independent of this batch, so they add no bias."""

    fixed_length: int = 0  # The length of every episode so far, or 0 if the lengths differ.
    mean_reward: float = 0.0  # The mean reward per step in the previous batch.
    seed_correlation: float = 0.0  # The correlation ρ of shared_seeds.py in the previous batch.


class FoldFit(NamedTuple):
    state: BaselineState  # The baseline after its fit.
    G: Array  # The returns of the held-out steps.
    b: Array  # The baseline's predictions for the held-out steps.
    seed_term: Array | float  # The prediction of G − b from episodes with the same seed.
    explained_variance_train: float


class AdvantageEstimate(NamedTuple):
    A: Array  # (n,): the weight of each step's score.
    states: list[BaselineState]
    explained_variance: float
    explained_variance_train: float
    seed_correlation: float = np.nan  # ρ over the whole batch, if it has groups.


@dataclass(frozen=True)
class AdvantageEstimator:
    """A = G − b. The baseline adds no bias unless `gae_lambda` or a later field is set."""

    baseline: Baseline
    K: int  # The number of folds. With K = 1, the baseline is that of the previous batch.
    gamma: float  # The discount factor γ.
    discount_weighting: bool = False  # Multiply Aₜ by γᵗ.
    earlier: EarlierBatches = EarlierBatches()
    # The options that add bias:
    gae_lambda: float = 1.0  # The trace decay λ of generalized advantage estimation.
    bootstrap: bool = False  # Add the baseline's value at a truncation.
    center: bool = False  # Subtract the batch's mean advantage.
    whiten: bool = False  # Center, then divide by the standard deviation.
    same_batch: bool = False  # With K = 1, fit on the batch before predicting it.

    def cross_fit(
        self,
        states: list[BaselineState],
        batch: Batch,
        map: Map = map,
        folds: list[Array] | None = None,
    ) -> AdvantageEstimate:
        """Aᵢ = Gᵢ − bₖ(sᵢ, tᵢ) for each step i of fold k, with bₖ fitted on the other folds.

        If the batch has groups, the other folds' residuals in the same group are subtracted too.

        Args:
            states: the K baseline states from which the fits start.
            batch: N trajectories with n steps.
            map: distributes the K fits.
            folds: K boolean masks (N,). By default, trajectory i is in fold i mod K.

        Returns:
            A (n,), the K fitted states, and diagnostics.
        """
        folds = folds or partition_trajectories(batch.N, self.K)
        if self.earlier.fixed_length:
            length, mean_reward, _ = self.earlier
            batch = replace(batch, rewards=center_rewards(batch, mean_reward, length, self.gamma))
        if self.K > 1:
            fits = list(map(self.fit_fold, repeat(batch), states, folds))
        elif self.same_batch:
            fits = [self.fit_and_predict(states[0], batch, batch)]
        else:
            fits = [self.predict_and_fit(states[0], batch)]
        G, b, seed_term = np.empty((3, len(batch.t)))
        for fold, fit in zip(folds, fits, strict=True):
            rows = batch.get_step_mask(fold)
            G[rows], b[rows], seed_term[rows] = fit.G, fit.b, fit.seed_term
        A = G - b - seed_term
        if self.center or self.whiten:
            A = A - A.mean()
        A = zero_rounding_errors(A, np.append(G, self.earlier.mean_reward))
        if self.whiten and A.std() > 0:
            A = A / A.std()
        if self.discount_weighting:
            A = A * self.gamma**batch.t
        return AdvantageEstimate(
            A,
            [fit.state for fit in fits],
            compute_explained_variance(G, b + seed_term),
            sum(fit.explained_variance_train for fit in fits) / self.K,
            np.nan
            if batch.groups is None
            else estimate_correlation(G - b, get_cell_labels(batch), 0.0),
        )

    def fit_fold(self, batch: Batch, state: BaselineState, fold: Array) -> FoldFit:
        """Fit on the trajectories outside the mask `fold` (N,), and predict those inside it."""
        training, held_out = batch.select_trajectories(~fold), batch.select_trajectories(fold)
        return self.fit_and_predict(state, training, held_out)

    def fit_and_predict(self, state: BaselineState, training: Batch, held_out: Batch) -> FoldFit:
        """Fit on `training` and predict `held_out`. Custom folds may leave either one empty."""
        if training.N:
            state, G_training, b_training = self.fit_baseline(state, training)
        explained = compute_explained_variance(G_training, b_training) if training.N else np.nan
        if not held_out.N:
            return FoldFit(state, np.empty(0), np.empty(0), 0, explained)
        b = self.baseline.predict(state, held_out.obs, held_out.t)
        seed_term: Array | float = 0
        if training.N and training.groups is not None:
            e, cells = G_training - b_training, get_cell_labels(training)
            # At K = 2 each group has one training episode, so ρ comes from the previous batch.
            rho = estimate_correlation(e, cells, default=self.earlier.seed_correlation)
            seed_term = predict_residuals(e, cells, get_cell_labels(held_out), rho)
        return FoldFit(state, self.compute_returns(state, held_out), b, seed_term, explained)

    def predict_and_fit(self, state: BaselineState, batch: Batch) -> FoldFit:
        """K = 1: predict with the previous batch's fit, then fit for the next batch."""
        G, b = self.compute_returns(state, batch), self.baseline.predict(state, batch.obs, batch.t)
        fitted, G_training, b_training = self.fit_baseline(state, batch)
        return FoldFit(fitted, G, b, 0, compute_explained_variance(G_training, b_training))

    def fit_baseline(
        self, state: BaselineState, batch: Batch
    ) -> tuple[BaselineState, Array, Array]:
        """Regress the baseline on the returns G of `batch`. Return its state, G and b.

        G and b cover all n steps if the batch has groups, and otherwise a sample for the log.
        """
        G = self.compute_returns(state, batch)
        fitted = self.baseline.fit(state, batch.obs, batch.t, G)
        rows = batch.get_diagnostic_rows() if batch.groups is None else slice(None)
        return fitted, G[rows], self.baseline.predict(fitted, batch.obs[rows], batch.t[rows])

    def compute_returns(self, state: BaselineState, batch: Batch) -> Array:
        """G (n,): the returns-to-go. With GAE or bootstrapping, the λ-returns b + GAE(γ, λ)."""
        if self.gae_lambda == 1 and not self.bootstrap:
            return returns_to_go(batch.rewards, batch.lengths, self.gamma)
        b, b_end = self.baseline.predict(state, batch.obs, batch.t), np.zeros(batch.N)
        if self.bootstrap:
            b_last = self.baseline.predict(state, batch.last_obs, batch.lengths)
            b_end = np.where(batch.terminated, 0, b_last)
        return b + compute_gae(batch.rewards, b, b_end, batch.lengths, self.gamma, self.gae_lambda)


def zero_rounding_errors(A: Array, returns: Array) -> Array:
    """Set to 0 the advantages A (n,) that are within rounding error of the largest of `returns`.

    A trust-region step is invariant to the scale of A, so it would amplify rounding errors.
    """
    return np.where(np.abs(A) <= ROUNDING_TOLERANCE * np.abs(returns).max(), 0, A)


def compute_explained_variance(G: Array, b: Array) -> float:
    """1 − mean((G − b)²)/Var(G), for G and b (n,). For a constant G: 1 if b equals it, else 0."""
    residual, centered = G - b, G - G.sum() / len(G)
    if centered @ centered <= 1e-20 * (G @ G):
        return float(residual @ residual <= 1e-12 * (G @ G))
    return float(1 - (residual @ residual) / (centered @ centered))
