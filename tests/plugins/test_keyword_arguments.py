"""--algo-kwargs, --baseline-kwargs and --advantages-kwargs."""

import json
from functools import partial

import pytest
from helpers import SMALL_FLAGS, SMALL_SETTINGS, read_results, train_small_run
from user_plugins import MeanRegressor, compute_returns, take_scaled_step

from kfold_np import Config, InputError, resume, sweep, train

pytestmark = pytest.mark.usefixtures("no_figures")
FLAGS = ["--env", "CartPole-v1", *SMALL_FLAGS, "--workers", 1, "--iterations", 2, "--out", "run"]
# Each case is (setting name, keyword of `train`, plugin, plugin kwargs).
each_plugin = pytest.mark.parametrize(
    ("setting", "keyword", "plugin", "kwargs"),
    [
        pytest.param("algo", "rule", take_scaled_step, {"step_size": 1e-3}, id="algo"),
        pytest.param("baseline", "baseline", MeanRegressor, {"scale": 0.5}, id="baseline"),
        pytest.param("advantages", "advantages", compute_returns, {"gamma": 0.5}, id="advantages"),
    ],
)


def format_plugin_flags(setting, plugin, kwargs):
    import_path = f"user_plugins:{plugin.__name__}"
    return [f"--{setting}", import_path, f"--{setting}-kwargs", json.dumps(kwargs)]


def train_with_components(components, iterations=2, **settings):
    config = Config(env="CartPole-v1", iterations=iterations, **SMALL_SETTINGS, **settings)
    return read_results(train(config, **components).path)


@each_plugin
def test_kwargs_flag_is_equivalent_to_functools_partial(cli, setting, keyword, plugin, kwargs):
    assert cli(*FLAGS, *format_plugin_flags(setting, plugin, kwargs))[0] == 0
    assert read_results("run") == train_with_components({keyword: partial(plugin, **kwargs)})


@each_plugin
def test_kwargs_apply_to_a_python_object(setting, keyword, plugin, kwargs):
    actual = train_with_components({keyword: plugin}, **{f"{setting}_kwargs": kwargs})
    assert actual == train_with_components({keyword: partial(plugin, **kwargs)})


@each_plugin
@pytest.mark.slow
def test_resume_uses_the_stored_kwargs(cli, setting, keyword, plugin, kwargs):
    cli(*FLAGS, *format_plugin_flags(setting, plugin, kwargs))
    resume("run", iterations=4, workers=1)
    assert read_results("run") == train_with_components({keyword: partial(plugin, **kwargs)}, 4)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--algo-kwargs", "{beta: 1}"], "--algo-kwargs must be a JSON object"),
        (["--baseline-kwargs", "[1]"], "--baseline-kwargs must be a JSON object"),
        (["--algo-kwargs", '{"beta": 1}'], "to the built-in step rule trpo"),
        (["--baseline-kwargs", '{"beta": 1}'], "to the built-in baseline mlp"),
        (["--advantages-kwargs", '{"beta": 1}'], "requires --advantages"),
        (format_plugin_flags("algo", take_scaled_step, {"size": 1}), "argument 'size'"),
        (format_plugin_flags("algo", take_scaled_step, {"rng": 1}), "argument 'rng'"),
        (format_plugin_flags("baseline", MeanRegressor, {"size": 1}), "argument 'size'"),
        (format_plugin_flags("advantages", compute_returns, {"size": 1}), "argument 'size'"),
        (
            ["--baseline", "sklearn.linear_model:Ridge", "--baseline-kwargs", '{"alpha": -1}'],
            "cannot fit the regressor Ridge: The 'alpha' parameter",
        ),
    ],
)
def test_invalid_kwargs_print_single_line_error(cli, flags, message):
    status, _, stderr = cli(*FLAGS, *flags)
    assert (status, stderr.count("\n")) == (2, 1)
    assert message in stderr


def test_kwargs_for_a_baseline_instance_are_rejected():
    with pytest.raises(InputError, match="MeanRegressor, which is already constructed"):
        train_small_run(baseline_object=MeanRegressor(), baseline_kwargs={"scale": 2})


@pytest.mark.slow
def test_sweep_applies_kwargs_only_to_the_plugin():
    runs = sweep(
        env="CartPole-v1",
        batch_size=50,
        iterations=1,
        algo=["trpo", "user_plugins:take_scaled_step"],
        algo_kwargs=[{"step_size": 0}, {"step_size": 1e-3}],
        jobs=1,
        out="study",
    )
    assert sorted(run["kl"] > 0 for run in runs) == [False, True, True]
