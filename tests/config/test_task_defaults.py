"""The defaults that depend on the task and on K."""

import json
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box
from helpers import SMALL_SETTINGS, train_small_run
from numpy.testing import assert_allclose
from odd_envs import Point

from kfold_np import Config, load, train
from kfold_np.config.task_defaults import TaskProperties, resolve_config
from kfold_np.training.components import UserComponents
from kfold_np.training.learner import open_learner

pytestmark = pytest.mark.usefixtures("no_figures")


def make_env_class(action_dim, dt):
    return type("Robot", (Point,), {"action_space": Box(-1, 1, (action_dim,)), "dt": dt})


def resolve_settings(factory=None, **settings):
    with open_learner(Config(workers=1, **settings), UserComponents(factory)) as learner:
        return learner.config


@pytest.mark.slow
def test_default_max_kl_gives_similar_kl_divergence_for_each_k_or_method():
    conditions = [{"K": 1}, {"K": 2}, {"K": 4}, {"K": 4, "method": "gradients"}]
    settings = {"policy_hidden": (32, 32), "batch_size": 1000, "iterations": 8}
    runs = [train_small_run("Walker2d-v4", **settings, **condition) for condition in conditions]
    mean_kls = [run.progress["kl"][3:].mean() for run in runs]
    assert max(mean_kls) < 1.3 * min(mean_kls)


@pytest.mark.parametrize(
    ("settings", "edits", "expected"),
    [
        pytest.param({}, {}, 0.056, id="default"),
        pytest.param({"max_kl": 0.15}, {}, 0.15, id="explicit"),
        pytest.param({}, {"max_kl": 0.2}, 0.2, id="edited"),
    ],
)
def test_k_override_recomputes_config_file_max_kl_only_if_default(cli, settings, edits, expected):
    stored = json.loads((train_small_run(**settings).path / "config.json").read_text())
    assert stored["max_kl"] == 0.15
    Path("settings.json").write_text(json.dumps(stored | edits))
    cli("--config", "settings.json", "--K", 1, "--workers", 1, "--out", "run")
    assert load("run").config.max_kl == expected


@pytest.mark.parametrize(
    ("action_dim", "dt", "gamma", "log_std", "damping"),
    [
        (3, 0.008, 0.995, 0, 1),
        (8, 0.05, 0.975, -1.21, 1),
        (8, None, 0.99, -0.52, 1),
        (1, None, 0.99, 0, 0.1),
        (16, None, 0.98, -1.04, 1),
        (1, 900, 0.995, 0, 0.1),
    ],
)
def test_defaults_depend_on_the_task(action_dim, dt, gamma, log_std, damping):
    config = resolve_settings(make_env_class(action_dim, dt), horizon=5)
    assert (config.gamma, config.log_std, config.damping) == (gamma, log_std, damping)


@pytest.mark.parametrize(("obs_size", "expected"), [(1, 0.02), (20, 0.02), (320, 0.005)])
def test_baseline_learning_rate_decreases_for_wide_observations(obs_size, expected):
    task = TaskProperties("", 3, None, None, obs_size=obs_size)
    assert resolve_config(Config(), task).baseline_lr == expected


def test_default_log_std_initializes_the_policy():
    run = train_small_run(make_env_class(8, 0.05), horizon=5, iterations=1)
    assert_allclose(load(run.path, iteration=0).theta[-8:], -1.21, rtol=1e-6)


def test_header_prints_the_resolved_defaults(capsys):
    train(Config(horizon=5, iterations=1, **SMALL_SETTINGS), make_env_class(8, 0.05), progress=True)
    assert "--gamma 0.975 --log-std -1.21 --damping 1 " in capsys.readouterr().out


def test_explicit_zero_overrides_the_default():
    config = resolve_settings(make_env_class(8, 0.05), horizon=5, gamma=0, log_std=0)
    assert (config.gamma, config.log_std) == (0, 0)


@pytest.mark.parametrize(
    ("dt", "horizon", "expected"),
    [(None, 5, 5000), (None, 700, 7000), (None, 2000, 10_000), (0.02, 1000, 5000)],
)
def test_batch_size_grows_with_the_horizon_only_without_dt(dt, horizon, expected):
    assert resolve_settings(make_env_class(1, dt), horizon=horizon).batch_size == expected


@pytest.mark.parametrize(
    ("env", "settings", "expected"),
    [
        ("Hopper-v4", {}, (0.994, 0.965, -0.5, 0.061, 0.25)),
        ("Hopper-v5", {}, (0.994, 0.965, -0.5, 0.061, 0.25)),
        ("Hopper-v5", {"gamma": 0.5, "damping": 2}, (0.5, 0.016, -0.5, 0.061, 2)),
        ("Ant-v5", {"gae_lambda": 1}, (0.975, 1, -1.21, 0.099, 1.25)),
        ("Ant-v5", {"method": "parameters", "K": 1}, (0.975, 0.859, -1.21, 0.099, 1.25)),
        # δ = 0.099/(0.075 + 0.925/4) for the mean of four steps.
        ("Ant-v5", {"method": "parameters", "K": 4}, (0.975, 0.859, -1.21, 0.323, 1.25)),
    ],
)
def test_tuned_preset_resolves_for_the_task(env, settings, expected):
    config = resolve_settings(env=env, preset="tuned", horizon=5, **settings)
    names = ("gamma", "gae_lambda", "log_std", "max_kl", "damping")
    assert tuple(getattr(config, name) for name in names) == expected


def test_initial_vpg_policy_is_not_an_odd_function():
    actor = load(train_small_run("Pendulum-v1", algo="vpg", iterations=1).path, iteration=0).policy
    obs = np.random.default_rng(0).normal(size=(100, 3))
    mu, mirrored_mu = (actor.policy(actor.theta, x).mu for x in (obs, -obs))
    assert (mu + mirrored_mu).std() > 0.1 * (mu - mirrored_mu).std()


@pytest.mark.parametrize(
    "scales",
    [{"obs_scale": 2.0**-40}, {"reward_scale": 2.0**-40}, {"reward_scale": 2.0**40}],
    ids=str,
)
@pytest.mark.parametrize(
    "settings",
    [{}, {"algo": "ppo", "whiten": True}, {"algo": "vpg", "baseline": "linear"}],
    ids=str,
)
@pytest.mark.slow
def test_training_is_invariant_to_the_environments_units(settings, scales):
    def measure_final_return(env_kwargs):
        options = settings | {"env_kwargs": env_kwargs, "iterations": 4, "dtype": "float64"}
        returns = train_small_run("odd_envs:Point-v0", **options).progress["return_mean"]
        return returns[-1] / env_kwargs.get("reward_scale", 1)

    # The pilot batch is sampled with unnormalized observations, so the returns differ slightly.
    assert measure_final_return(scales) == pytest.approx(measure_final_return({}), rel=0.02)
