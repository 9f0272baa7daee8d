"""Objects with fit(X, y) and predict(X) as baselines."""

import threading

import numpy as np
import pytest
from helpers import read_results, train_small_run
from numpy.testing import assert_allclose
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import ExtraTreesRegressor, StackingRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeRegressor
from user_plugins import MeanRegressor

from kfold_np import InputError, resume

pytestmark = pytest.mark.usefixtures("no_figures")
SHARED_REGRESSOR = MeanRegressor()


def make_uncopyable_regressor():
    regressor = MeanRegressor()
    regressor.lock = threading.Lock()
    return regressor


def make_warm_start_forest(is_fitted):
    forest = ExtraTreesRegressor(n_estimators=2, warm_start=True)
    return forest.fit(np.eye(5), np.arange(5)) if is_fitted else forest


@pytest.mark.parametrize("settings", [{"K": 1}, {"K": 3}, {"K": 2, "gae_lambda": 0.9}], ids=str)
def test_resumed_mean_regressor_equals_the_constant_baseline(settings):
    first_half = train_small_run(baseline="user_plugins:MeanRegressor", **settings)
    expected = train_small_run(baseline="constant", iterations=4, **settings)
    actual = resume(first_half.path, iterations=4, workers=1)
    assert_allclose(actual.theta, expected.theta, atol=1e-6)


@pytest.mark.parametrize(
    "regressor",
    [
        pytest.param(MeanRegressor, id="class"),
        pytest.param(MeanRegressor(), id="instance"),
        pytest.param(lambda: MeanRegressor(), id="factory"),
        pytest.param(lambda: SHARED_REGRESSOR, id="factory of one instance"),
        pytest.param(make_uncopyable_regressor, id="factory of uncopyable instances"),
    ],
)
def test_each_fit_uses_a_new_regressor(regressor):
    expected = train_small_run(baseline="constant").theta
    assert_allclose(train_small_run(baseline_object=regressor).theta, expected)


def test_uncopyable_regressor_instance_is_rejected():
    with pytest.raises(InputError, match="cannot copy the regressor MeanRegressor"):
        train_small_run(baseline_object=make_uncopyable_regressor())


@pytest.mark.slow
@pytest.mark.parametrize(
    "regressor",
    [
        ExtraTreesRegressor(n_estimators=3),
        make_pipeline(ExtraTreesRegressor(n_estimators=3)),
        GridSearchCV(
            DecisionTreeRegressor(), {"max_depth": [2, 3, 4, 5, 6]}, cv=KFold(2, shuffle=True)
        ),
    ],
    ids=lambda regressor: type(regressor).__name__,
)
def test_unseeded_regressor_resumes_to_identical_results(regressor):
    first_half, full = (
        train_small_run(baseline_object=regressor, K=1, iterations=n) for n in (2, 4)
    )
    resume(first_half.path, baseline=regressor, iterations=4, workers=1)
    assert read_results(first_half.path) == read_results(full.path)


def test_training_does_not_modify_the_given_regressor():
    forest = ExtraTreesRegressor(n_estimators=2)
    train_small_run(baseline_object=forest, iterations=1)
    assert forest.random_state is None
    assert not hasattr(forest, "estimators_")


def test_training_restores_the_global_random_state():
    expected = np.random.get_state()  # noqa: NPY002
    train_small_run(baseline_object=DecisionTreeRegressor(), iterations=1)
    np.testing.assert_equal(np.random.get_state(), expected)  # noqa: NPY002


@pytest.mark.parametrize(
    "wrap",
    [lambda forest: forest, make_pipeline, lambda forest: lambda: forest],
    ids=["instance", "pipeline", "factory"],
)
def test_fitted_state_of_a_warm_start_forest_is_discarded(wrap):
    fitted, unfitted = (
        train_small_run(baseline_object=wrap(make_warm_start_forest(is_fitted)), iterations=1)
        for is_fitted in (True, False)
    )
    assert read_results(fitted.path) == read_results(unfitted.path)


@pytest.mark.slow
def test_meta_estimator_without_predict_before_fit_is_accepted():
    regressor = StackingRegressor([("ridge", Ridge())])
    assert not hasattr(regressor, "predict")
    log = train_small_run(baseline_object=regressor, iterations=1).progress
    assert log["explained_variance_train"][0] > 0


def test_regressor_with_a_func_attribute_is_recorded_by_its_class():
    run = train_small_run(baseline_object=TransformedTargetRegressor(), iterations=1)
    assert run.record["python_objects"]["baseline"] == "TransformedTargetRegressor"
