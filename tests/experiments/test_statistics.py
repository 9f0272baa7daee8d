import numpy as np
import pytest
from numpy.testing import assert_allclose

from kfold_np.experiments.statistics import (
    compute_interquartile_mean,
    compute_mean_difference,
    compute_std_ratio,
)

SAMPLES = np.array([4.0, 5, 6]), np.array([1.0, 3, 5])


def test_welch_interval_matches_manual_calculation():
    # Variances 1 and 4 over 3 seeds: se = √(5/3), with 50/17 degrees of freedom, and t = 3.2188.
    result, half_width = compute_mean_difference(*SAMPLES), 3.2188 * (5 / 3) ** 0.5
    assert_allclose([result["low"], result["high"]], [2 - half_width, 2 + half_width], atol=1e-3)


def test_probability_of_improvement_counts_a_tie_as_half():
    assert compute_mean_difference(*SAMPLES)["probability_of_improvement"] == 7.5 / 9


@pytest.mark.parametrize(
    ("x", "control", "verdict"),
    [
        (*SAMPLES, "within noise"),
        ([9], [1, 2], "too few seeds"),
        ([1, 1, 1], [1, 1, 1], "within noise"),
        ([10, 11, 12], [0, 1, 2], "higher"),
        ([0, 0, 0], [10, 11, 12], "lower"),
    ],
)
def test_confidence_interval_determines_verdict(x, control, verdict):
    result = compute_mean_difference(np.array(x, float), np.array(control, float))
    assert result["verdict"] == verdict


def test_std_ratio_matches_manual_calculation():
    # The leave-one-out log standard deviations of (0, 1, 2) are (−1, 1, −1) · ln 2 / 2, so each
    # sample's jackknife variance is (4/9) ln² 2. t = 2.7764 with 4 degrees of freedom.
    x, half_width = np.arange(3.0), 2.7764 * (8 / 9) ** 0.5 * np.log(2)
    expected = 3 * np.exp([0, -half_width, half_width])
    assert_allclose(list(compute_std_ratio(3 * x, x).values()), expected, rtol=1e-4)


def test_std_ratio_requires_three_distinct_values():
    assert compute_std_ratio(np.array([1.0, 1, 2]), np.arange(3.0))["sd_ratio"] is None


def test_std_ratio_interval_has_nominal_coverage():
    rng = np.random.default_rng(0)
    results = [compute_std_ratio(2 * rng.normal(size=8), rng.normal(size=8)) for _ in range(400)]
    coverage = np.mean([x["sd_ratio_low"] < 2 < x["sd_ratio_high"] for x in results])
    assert abs(coverage - 0.95) < 0.04


def test_interquartile_mean_ignores_outliers():
    iqm, low, high = compute_interquartile_mean(np.array([-1e3, *range(1, 11), 1e4]))
    assert 1 < low < iqm == 5.5 < high < 10
