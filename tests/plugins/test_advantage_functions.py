"""A user-defined advantage function that replaces cross-fitting."""

import numpy as np
import pytest
from helpers import SMALL_FLAGS, SMALL_SETTINGS, train_small_run

from kfold_np import Config, InputError, resume, train

pytestmark = pytest.mark.usefixtures("no_figures")
IMPORT_PATH = "user_plugins:compute_returns"


def test_resumed_run_with_returns_as_advantages_equals_run_without_baseline():
    first_part = train_small_run(advantages=IMPORT_PATH, shared_seeds=False)
    expected = train_small_run(baseline="none", iterations=3, shared_seeds=False)
    assert (
        resume(first_part.path, iterations=3, workers=1).theta.tolist() == expected.theta.tolist()
    )


def test_explained_variance_is_nan_with_an_advantage_function():
    assert np.isnan(train_small_run(advantages=IMPORT_PATH).progress["explained_variance"]).all()


def test_header_does_not_report_advantage_function_as_unbiased(cli):
    flags = ["--env", "CartPole-v1", *SMALL_FLAGS, "--iterations", 1, "--workers", 1]
    _, stdout, _ = cli(*flags, "--advantages", IMPORT_PATH)
    assert IMPORT_PATH in stdout
    assert "no bias" not in stdout


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda batch: None, r"returned shape \(\)"),
        (lambda batch: batch.rewards[:, None], r"returned shape \(\d+, 1\)"),
        (lambda batch: batch, "returned Batch, expected numbers"),
        (lambda batch: batch.rewards * np.nan, "returned a non-finite value"),
    ],
    ids=["None", "column", "object", "NaN"],
)
def test_invalid_result_error_includes_function_name(function, message):
    with pytest.raises(InputError, match=f"the advantage function <lambda> {message}"):
        train(Config(env="CartPole-v1", iterations=1, **SMALL_SETTINGS), advantages=function)
