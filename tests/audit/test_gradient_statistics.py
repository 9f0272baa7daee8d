import numpy as np
import pytest

from kfold_np.audit.gradient_statistics import GradientSamples, summarize_gradients

B, TRUE_GRADIENT = 100, np.ones(3)


def summarize_against_lagged(g, lagged):
    """Summarize `g`, with `lagged` as both the unbiased reference and the control."""
    samples = (GradientSamples(x, lagged, np.zeros((len(x), 2))) for x in (g, lagged))
    return summarize_gradients(*samples, TRUE_GRADIENT)


def sample_summary(rng, shift=0.0, batch_count=B):
    """`lagged` has variance 3, and `g` is `lagged` + `shift` + noise of variance 0.75."""
    lagged = TRUE_GRADIENT + rng.normal(size=(batch_count, 3))
    return summarize_against_lagged(lagged + shift + 0.5 * rng.normal(size=lagged.shape), lagged)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "expected"),
    [("variance", 3.75), ("variance_ratio", 1.25), ("mse", 6.75), ("mse_ratio", 2.25), ("bias", 1)],
)
def test_confidence_interval_has_95_percent_coverage(name, expected):
    rng = np.random.default_rng(0)
    low, high = np.transpose([sample_summary(rng, 1.0)[f"{name}_interval"] for _ in range(400)])
    assert abs(np.mean((low < expected) & (expected < high)) - 0.95) < 0.04


@pytest.mark.slow
def test_squared_bias_estimate_excludes_sampling_noise():
    """With 4 batches, the squared norm of the mean difference would average 0.75/4, not 0."""
    rng = np.random.default_rng(0)
    summaries = [sample_summary(rng, batch_count=4) for _ in range(400)]
    squared_bias = np.array([x["mse"] - x["variance"] for x in summaries])
    assert abs(squared_bias.mean()) < 4 * squared_bias.std() / 400**0.5 < 0.75 / 4


def test_paired_interval_is_narrower_than_unpaired():
    summary = sample_summary(np.random.default_rng(0))
    assert np.ptp(summary["cosine_gain_interval"]) < np.ptp(summary["cosine_interval"])


def test_self_comparison_has_zero_width_confidence_interval():
    lagged = np.random.default_rng(0).normal(size=(B, 3))
    summary = summarize_against_lagged(lagged, lagged)
    assert summary["variance_ratio_interval"] == summary["mse_ratio_interval"] == [1, 1]
    assert summary["cosine_gain_interval"] == [0, 0]
