"""Validation of a plugin's return values, and isolation of its arguments."""

import numpy as np
import pytest
from helpers import SMALL_FLAGS, read_results, train_small_run
from user_plugins import InstanceStateBaseline, MeanRegressor, take_zero_step

from kfold_np import InputError
from kfold_np.core.simple_baselines import ConstantBaseline
from kfold_np.core.steps import Step

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.mark.parametrize("state", [{0: np.zeros(1)}, {"w": [np.zeros(1), np.zeros(2)]}, None])
def test_non_serializable_baseline_state_is_rejected(state):
    baseline = InstanceStateBaseline()
    baseline.init = lambda obs_size, rng: state
    with pytest.raises(InputError, match="dictionary of numeric arrays"):
        train_small_run(baseline_object=baseline)


@pytest.mark.parametrize("K", [1, 4])
@pytest.mark.parametrize("name", ["InstanceStateBaseline", "ClassStateRegressor"])
def test_model_shared_between_fits_is_rejected(name, K):
    with pytest.raises(InputError, match=f"{name} changed the predictions of another state"):
        train_small_run(baseline=f"user_plugins:{name}", K=K)


@pytest.mark.parametrize("K", [1, 4])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_prediction_error_includes_regressor_name(value, K):
    with pytest.raises(InputError, match=f"MeanRegressor returned a non-finite value, {value}"):
        train_small_run(baseline_object=MeanRegressor(scale=value), K=K)


def test_non_finite_state_error_includes_baseline_name():
    class NanBaseline(ConstantBaseline):
        def fit(self, state, obs, t, G):
            return {"b": np.array(np.nan)}

    with pytest.raises(InputError, match="NanBaseline returned a non-finite value"):
        train_small_run(baseline_object=NanBaseline)


def test_nan_step_rule_prints_single_line_error(cli):
    flags = ["--env", "CartPole-v1", *SMALL_FLAGS, "--workers", 1, "--iterations", 2]
    status, stdout, stderr = cli(*flags, "--algo", "user_plugins:take_nan_step")
    assert (status, stderr.count("\n")) == (2, 1)
    assert "user_plugins:take_nan_step" in stderr
    assert "Final return" not in stdout


@pytest.mark.parametrize(
    ("make_result", "message"),
    [
        (lambda theta: theta, "returned ndarray, expected a Step"),
        (lambda theta: Step(theta[1:]), "returned shape"),
        (lambda theta: Step("theta"), "returned str, expected numbers"),
        (lambda theta: Step(theta + np.inf), "returned a Step whose theta is non-finite"),
        (lambda theta: Step([1e300] * len(theta)), "returned a Step whose theta is non-finite"),
    ],
    ids=["array", "shape", "text", "infinity", "float32 overflow"],
)
def test_invalid_step_error_includes_step_rule_name(make_result, message):
    def take_invalid_step(L, rng):
        return make_result(L.theta)

    with pytest.raises(InputError, match=f"take_invalid_step {message}"):
        train_small_run(rule_object=take_invalid_step)


def test_nan_step_from_a_zero_gradient_is_skipped():
    settings = {"algo": "user_plugins:take_nan_step", "baseline": "none"}
    run = train_small_run("odd_envs:Point-v0", env_kwargs={"reward_scale": 0}, **settings)
    assert run.progress["note"].tolist() == ["zero gradient"] * 2


@pytest.mark.parametrize("method", ["parameters", "gradients"])
def test_step_rule_cannot_mutate_training_data(method):
    def overwrite_inputs(L, rng):
        step = Step(L.theta.copy())
        L.theta += 1
        L.batch.rewards[:] = 0
        return step

    actual, expected = (
        train_small_run(rule_object=rule, method=method)
        for rule in (overwrite_inputs, take_zero_step)
    )
    assert read_results(actual.path) == read_results(expected.path)
