"""The MLP baseline's time input and weight averaging."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kfold_np.core.baselines import MLPBaseline
from kfold_np.core.returns import returns_to_go

HORIZON, GAMMA = 1000, 0.975
BASELINE = MLPBaseline(HORIZON, (32, 32), step_count=10, learning_rate=0.02, minibatch_size=500)
OBS, T = np.zeros((HORIZON, 1)), np.arange(HORIZON)
G = returns_to_go(np.ones(HORIZON), np.array([HORIZON]), GAMMA)


def fit_repeatedly(baseline, fit_count, seed=0):
    state = baseline.init(1, np.random.default_rng(seed))
    for _ in range(fit_count):
        state = baseline.fit(state, OBS, T, G)
    return state


@pytest.mark.parametrize("seed", range(3))
def test_time_input_fits_the_decline_before_a_time_limit(seed):
    def compute_squared_error(baseline):
        return np.mean((G - baseline.predict(fit_repeatedly(baseline, 5, seed), OBS, T)) ** 2)

    discounted = replace(BASELINE, gamma=GAMMA)
    assert compute_squared_error(discounted) < 0.1 * compute_squared_error(BASELINE)


@pytest.mark.parametrize("gamma", [0, 0.99, 1])
def test_time_input_is_zero_for_an_infinite_time_scale(gamma):
    assert not replace(BASELINE, time_scale=np.inf, gamma=gamma).compute_inputs(OBS, T).any()


def test_time_input_is_linear_without_discounting():
    assert_allclose(BASELINE.compute_inputs(OBS, T)[:, -1], T / HORIZON)


def test_time_input_is_linear_after_the_time_limit():
    x = replace(BASELINE, gamma=GAMMA).compute_inputs(OBS, 100 * HORIZON + T)[:, -1]
    assert_allclose(np.diff(x), 1 / HORIZON)


def test_first_fit_retains_its_whole_change():
    averaged = replace(BASELINE, retained_fraction=0.25)
    assert_array_equal(fit_repeatedly(averaged, 1)["w"], fit_repeatedly(BASELINE, 1)["w"])


def test_later_fit_retains_a_fraction_of_its_change():
    first, second = (fit_repeatedly(BASELINE, fit_count)["w"] for fit_count in (1, 2))
    averaged = fit_repeatedly(replace(BASELINE, retained_fraction=0.25), 2)["w"]
    assert_allclose(averaged, 0.75 * first + 0.25 * second)
