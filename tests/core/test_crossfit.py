from dataclasses import replace

import numpy as np
import pytest
from helpers import (
    BASELINES,
    compute_central_differences,
    make_random_batch,
    make_random_policy,
    rngs,
)
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy import stats

from kfold_np.core.baselines import MIN_LOG_SIGMA, compute_likelihood_gradient
from kfold_np.core.batch import partition_trajectories
from kfold_np.core.crossfit import AdvantageEstimator, EarlierBatches, compute_explained_variance
from kfold_np.core.simple_baselines import ConstantBaseline
from kfold_np.numerics.mlp import MLP
from kfold_np.plugins.validation import ValidatedBaseline

parametrize_baselines = pytest.mark.parametrize("baseline", BASELINES.values(), ids=BASELINES)
lengths = st.lists(st.integers(1, 9), min_size=4, max_size=7)


def make_batch(rng, lengths):
    return make_random_batch(rng, *make_random_policy(rng, discrete=False), lengths)


def fit_on_earlier_batch(estimator, rng):
    states = [estimator.baseline.init(3, rng) for _ in range(estimator.K)]
    return estimator.cross_fit(states, make_batch(rng, [5, 3, 8, 2, 6])).states


def test_partition_depends_only_on_the_trajectory_index():
    assert [np.flatnonzero(fold).tolist() for fold in partition_trajectories(5, 2)] == [
        [0, 2, 4],
        [1, 3],
    ]


def test_partition_rejects_more_folds_than_trajectories():
    with pytest.raises(ValueError, match="K=4 and N=3"):
        partition_trajectories(3, 4)


@parametrize_baselines
@given(lengths=lengths, K=st.integers(2, 4), lam=st.sampled_from([1, 0.9]), rng=rngs)
def test_baseline_k_is_independent_of_fold_k(baseline, lengths, K, lam, rng):
    estimator = AdvantageEstimator(baseline, K, 0.9, gae_lambda=lam, bootstrap=lam < 1)
    states, k = fit_on_earlier_batch(estimator, rng), rng.integers(K)
    batch, fold = make_batch(rng, lengths), partition_trajectories(len(lengths), K)[k]
    # A second batch, with different lengths, observations and rewards in fold k.
    other = make_batch(rng, np.where(fold, batch.lengths + 2, batch.lengths))
    for name in ("obs", "rewards"):
        getattr(other, name)[other.get_step_mask(~fold)] = getattr(batch, name)[
            batch.get_step_mask(~fold)
        ]
    for name in ("last_obs", "terminated"):
        getattr(other, name)[~fold] = getattr(batch, name)[~fold]
    first, second = (estimator.cross_fit(states, b).states for b in (batch, other))
    assert_equal(first[k], second[k])
    if baseline is not BASELINES["none"]:
        assert any((first[k - 1][name] != second[k - 1][name]).any() for name in first[k])


@parametrize_baselines
@given(t=st.integers(0, 7), rng=rngs)
def test_prediction_is_independent_of_later_steps(baseline, t, rng):
    (state,) = fit_on_earlier_batch(AdvantageEstimator(baseline, 1, 0.9), rng)
    obs, other = rng.normal(size=(2, 9, 3))
    other[: t + 1] = obs[: t + 1]
    b = baseline.predict(state, obs, np.arange(9))[: t + 1]
    assert_array_equal(baseline.predict(state, other, np.arange(9))[: t + 1], b)
    # With fewer rows, the matrix product may round differently.
    assert_allclose(baseline.predict(state, obs[: t + 1], np.arange(t + 1)), b, rtol=0, atol=1e-10)


def test_k_1_uses_the_previous_fit_when_the_baseline_fits_in_place():
    class InPlace(ConstantBaseline):
        def fit(self, state, obs, t, G):
            state["b"][...] = G.mean()
            return state

    batch = make_batch(np.random.default_rng(0), [1, 1, 1])
    lagged = AdvantageEstimator(ValidatedBaseline(InPlace(), "baseline"), 1, 0.9)
    fit = lagged.cross_fit([{"b": np.array(7.0)}], batch)
    assert_allclose(fit.A, batch.rewards - 7)
    assert fit.states[0]["b"] == batch.rewards.mean()
    same = replace(lagged, same_batch=True).cross_fit([{"b": np.array(7.0)}], batch)
    assert_allclose(same.A, batch.rewards - batch.rewards.mean())


def test_prediction_of_shape_n_by_1_is_rejected():
    class Column(ConstantBaseline):
        def predict(self, state, obs, t):
            return np.zeros((len(t), 1))

    with pytest.raises(ValueError, match=r"shape \(3, 1\), expected \(3,\)"):
        AdvantageEstimator(ValidatedBaseline(Column(), "baseline"), 2, 0.9).cross_fit(
            [{}, {}], make_batch(np.random.default_rng(0), [3, 3])
        )


@given(rngs)
def test_likelihood_gradient_matches_central_differences(rng):
    net = MLP((2, 3, 1), 1)
    w, x, y = (
        0.5 * rng.normal(size=net.parameter_count + 1),
        rng.normal(size=(6, 2)),
        rng.normal(size=6),
    )

    def compute_likelihood(w):
        return stats.norm.logpdf(y, net(w, x).y[:, 0], np.exp(w[-1])).mean()

    expected = compute_central_differences(compute_likelihood, w)
    assert_allclose(compute_likelihood_gradient(net, w, x, y), expected, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("name", ["mlp", "linear", "constant"])
def test_mean_training_residual_is_zero(name):
    rng, baseline = np.random.default_rng(0), BASELINES[name]
    obs, t, G = rng.normal(size=(50, 3)), np.arange(50), rng.normal(1000, 5, 50)
    state = baseline.fit(baseline.init(3, rng), obs, t, G)
    assert baseline.predict(state, obs, t).mean() == pytest.approx(G.mean(), rel=1e-10)


@parametrize_baselines
@pytest.mark.parametrize("lengths", [[1, 1], [1, 50], [50, 1, 50]])
def test_fit_is_finite_on_degenerate_folds(baseline, lengths):
    rng = np.random.default_rng(0)
    batch = make_batch(rng, lengths)
    batch.obs[:, :2] = 0, 1
    fit = AdvantageEstimator(baseline, 2, 0.9).cross_fit([baseline.init(3, rng)] * 2, batch)
    assert np.isfinite([*fit.A, fit.explained_variance, fit.explained_variance_train]).all()


def test_baseline_state_is_finite_after_500_zero_residual_fits():
    baseline, obs, t = BASELINES["mlp"], np.zeros((4, 3), np.float32), np.zeros(4, int)
    state = baseline.init(3, np.random.default_rng(0))
    for _ in range(500):
        state = baseline.fit(state, obs, t, np.full(4, 5.0))
    assert state["w"][-1] == MIN_LOG_SIGMA
    assert all(np.isfinite(x).all() for x in state.values())
    assert_allclose(baseline.predict(state, obs, t), 5)


def test_fit_tracks_constant_returns_that_change_between_batches():
    baseline, obs, t = BASELINES["mlp"], np.zeros((30, 3), np.float32), np.zeros(30, int)
    state = baseline.init(3, np.random.default_rng(0))
    for level in (0.1, 0.7, 1e9):
        state = baseline.fit(state, obs, t, np.full(30, level))
        assert all(np.isfinite(x).all() for x in state.values())
        assert_allclose(baseline.predict(state, obs, t), level)


def test_explained_variance_penalizes_a_constant_error():
    G = np.array([1.0, 3.0])
    assert [compute_explained_variance(G, G + offset) for offset in (0, 1, 2)] == [1, 0, -3]
    assert [compute_explained_variance(np.ones(2), b) for b in (np.ones(2), G)] == [1, 0]


@pytest.mark.parametrize("period", [2, 4, 5])
def test_minibatches_do_not_alias_with_periodic_states(period):
    baseline = replace(BASELINES["mlp"], minibatch_size=1000 // period)
    for rows in baseline.draw_minibatches(1000, seed=1):
        assert np.bincount(rows % period, minlength=period).min() > 0.5 * len(rows) / period


def test_advantages_within_rounding_error_are_zero():
    batch = replace(make_batch(np.random.default_rng(0), [1, 1, 1]), rewards=np.full(3, 0.1))
    estimate = AdvantageEstimator(ConstantBaseline(), 1, 0.9, same_batch=True).cross_fit(
        [{}], batch
    )
    assert estimate.states[0]["b"] != 0.1
    assert not estimate.A.any()


@pytest.mark.parametrize("options", [{}, {"gae_lambda": 0.9, "bootstrap": True}], ids=str)
@pytest.mark.parametrize("name", ["mlp", "linear"])
def test_advantages_are_invariant_to_a_reward_offset_at_fixed_length(name, options):
    batch, baseline = make_batch(np.random.default_rng(0), [6] * 4), BASELINES[name]
    states = [baseline.init(3, np.random.default_rng(0))] * 2

    def compute_advantages(offset):
        estimator = AdvantageEstimator(
            baseline, 2, 0.9, earlier=EarlierBatches(6, 3 + offset), **options
        )
        return estimator.cross_fit(states, replace(batch, rewards=batch.rewards + offset)).A

    assert_allclose(compute_advantages(10_000), compute_advantages(0), atol=1e-6)
