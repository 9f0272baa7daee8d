import numpy as np
import pytest
from helpers import rngs
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from kfold_np.core.batch import Batch
from kfold_np.core.crossfit import AdvantageEstimator
from kfold_np.core.returns import center_rewards, compute_gae, returns_to_go
from kfold_np.core.simple_baselines import ConstantBaseline

lengths = st.lists(st.integers(1, 40), min_size=1, max_size=4).map(np.array)
unit_interval = st.floats(0, 1)


def compute_discounted_sums(x, lengths, discount):
    episodes = np.split(x, lengths.cumsum()[:-1])
    return [e[t:] @ discount ** np.arange(len(e) - t) for e in episodes for t in range(len(e))]


@given(lengths, unit_interval, rngs)
def test_returns_to_go_match_the_definition(lengths, gamma, rng):
    r = rng.normal(size=lengths.sum())
    assert_allclose(
        returns_to_go(r, lengths, gamma), compute_discounted_sums(r, lengths, gamma), atol=1e-12
    )


@given(lengths, unit_interval, unit_interval, rngs)
def test_gae_matches_the_definition(lengths, gamma, lam, rng):
    (r, b), b_end = rng.normal(size=(2, lengths.sum())), rng.normal(size=len(lengths))
    episodes = np.split(b, lengths.cumsum()[:-1])
    b_next = np.concatenate([np.append(e[1:], end) for e, end in zip(episodes, b_end)])
    expected = compute_discounted_sums(r + gamma * b_next - b, lengths, gamma * lam)
    assert_allclose(compute_gae(r, b, b_end, lengths, gamma, lam), expected, atol=1e-12)
    monte_carlo = returns_to_go(r, lengths, gamma) - b
    assert_allclose(compute_gae(r, b, 0 * b_end, lengths, gamma, 1), monte_carlo, atol=1e-12)


@pytest.mark.parametrize(("bootstrap", "expected"), [(True, [10, 1]), (False, [1, 1])])
def test_bootstrap_applies_only_to_truncation(bootstrap, expected):
    obs = np.zeros((2, 1))
    batch = Batch(obs, obs, np.ones(2), np.array([1, 1]), obs, terminated=np.array([False, True]))
    estimator = AdvantageEstimator(ConstantBaseline(), 1, gamma=0.9, bootstrap=bootstrap)
    assert_allclose(estimator.compute_returns({"b": np.array(10.0)}, batch), expected)


@given(lengths, st.integers(1, 40), unit_interval, rngs)
def test_centered_rewards_subtract_a_baseline_that_depends_only_on_t(lengths, T, gamma, rng):
    r = rng.normal(size=lengths.sum())
    batch = Batch(r, r, r, lengths, lengths, lengths > 0)
    expected = [3 * (gamma ** np.arange(T - t)).sum() for t in batch.t]
    difference = returns_to_go(r - center_rewards(batch, 3.0, T, gamma), lengths, gamma)
    assert_allclose(difference, expected, atol=1e-11)
