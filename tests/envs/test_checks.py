"""Validation of the Gymnasium API and reproducibility, and environment warnings and metrics."""

import warnings
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import SMALL_FLAGS, read_results, train_small_run
from odd_envs import Point
from rollout_helpers import make_task
from stateful_envs import CyclicDataset, FixedLength

from kfold_np import InputError, RunError, evaluate

pytestmark = pytest.mark.usefixtures("no_figures")
NOT_REPRODUCIBLE_TEXT = "the seed does not determine"


def make_point_factory(**methods):
    return lambda: gym.wrappers.TimeLimit(type("CustomPoint", (Point,), methods)(), 5)


def make_success_factory(create_info):
    """`create_info(episode_index % 4 == 0)` returns the `info` of an episode's last step."""

    class SuccessReporting(CyclicDataset):
        def step(self, action):
            obs, reward, terminated, truncated, _ = super().step(action)
            info = create_info(self.record_index == 0) if terminated else {"is_success": True}
            return obs, reward, terminated, truncated, info

    return partial(SuccessReporting, record_count=4)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("odd_envs:Point-v0", True),
        ("odd_envs:SharedState-v0", True),
        ("odd_envs:GlobalRandom-v0", True),
        ("odd_envs:DriftingReward-v0", False),
        ("odd_envs:Unseeded-v0", False),
        *(
            (partial(CyclicDataset, record_count, length), False)
            for record_count in (2, 5, 365)
            for length in (10, 50, 300)
        ),
    ],
)
def test_check_detects_whether_seed_determines_episode(source, expected):
    assert make_task(source).is_reproducible == expected


@pytest.mark.parametrize(
    ("env_id", "is_reproducible"),
    [("odd_envs:Point-v0", True), ("stateful_envs:CyclicDataset-v0", False)],
)
def test_header_states_whether_seed_determines_episode(cli, env_id, is_reproducible):
    _, output, _ = cli("--env", env_id, *SMALL_FLAGS, "--iterations", 1, "--workers", 1)
    assert ("adds no bias" in output) == is_reproducible
    assert (NOT_REPRODUCIBLE_TEXT in output) != is_reproducible


@pytest.mark.parametrize(
    ("env_id", "is_reproducible"),
    [("odd_envs:Point-v0", True), ("stateful_envs:CyclicDataset-v0", False)],
)
def test_eval_states_whether_seed_determines_episode(cli, env_id, is_reproducible):
    status, output, _ = cli("eval", train_small_run(env_id).path, "--workers", 1)
    assert (status, NOT_REPRODUCIBLE_TEXT in output) == (0, not is_reproducible)


def test_reference_step_count_does_not_affect_training(monkeypatch):
    expected = read_results(train_small_run(Point, horizon=10).path)
    monkeypatch.setattr("kfold_np.envs.checks.MIN_REFERENCE_STEPS", 1)
    assert read_results(train_small_run(Point, horizon=10).path) == expected


@pytest.mark.parametrize("wrapper", ["NormalizeObservation", "NormalizeReward"])
def test_wrapper_with_running_statistics_is_rejected_by_name(wrapper):
    with pytest.raises(InputError, match=f"remove the wrapper {wrapper}"):
        train_small_run(f"odd_envs:{wrapper}-v0")


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"step": lambda self, a: (a, 0, False, {})}, "five values"),
        ({"step": lambda self, a: (a, None, False, False, {})}, "reward = None"),
        ({"step": lambda self, a: (a, [1, 2], False, False, {})}, "expected one number"),
        ({"step": lambda self, a: ([1, 2], 0, False, False, {})}, "its space declares 1"),
        ({"step": lambda self, a: ({"x": 1}, 0, False, False, {})}, "does not match"),
        ({"reset": lambda self, **_: np.zeros(1)}, "two values"),
        ({"reset": lambda self: (np.zeros(1), {})}, "seed=None"),
        ({"action_space": None}, "action_space of the environment is None"),
    ],
)
def test_api_violation_is_rejected_before_run_directory_exists(methods, message):
    with pytest.raises(InputError, match=message):
        train_small_run(make_point_factory(**methods), out="run")
    assert not Path("run").exists()


def test_factory_that_returns_no_environment_is_rejected():
    with pytest.raises(InputError, match=r"NoneType, expected a gymnasium\.Env"):
        train_small_run(lambda: None)


def test_reward_may_be_one_element_array():
    def step(self, action):
        obs, reward, *outcome = Point.step(self, action)
        return obs, np.array([reward]), *outcome

    actual, expected = map(train_small_run, (make_point_factory(step=step), make_point_factory()))
    assert read_results(actual.path) == read_results(expected.path)


def test_exception_of_environment_is_reported():
    def step(self, action):
        raise BrokenPipeError("the simulator disconnected")

    with pytest.raises(RunError, match="BrokenPipeError: the simulator disconnected"):
        train_small_run(make_point_factory(step=step))


def test_directory_is_reusable_after_failure_before_first_update():
    def step(self, action):
        if Path("run", "checkpoint.npz").exists():
            raise BrokenPipeError
        return Point.step(self, action)

    with pytest.raises(RunError, match="BrokenPipeError"):
        train_small_run(make_point_factory(step=step), out="run")
    actual, expected = train_small_run(seed=1, out="run"), train_small_run(seed=1)
    assert read_results(actual.path) == read_results(expected.path)


def test_directory_with_unrelated_config_file_is_not_reused():
    Path("run").mkdir()
    Path("run", "config.json").write_text('{"K": 2}')
    with pytest.raises(InputError, match="already contains"):
        train_small_run(out="run")


def test_acrobot_shows_no_warning(recwarn):
    train_small_run("Acrobot-v1", horizon=10)
    assert not recwarn.list


def test_warning_of_environment_is_shown_once(recwarn, tmp_path):
    def step(self, action):
        warnings.warn(f"unique to {tmp_path}", FutureWarning, stacklevel=1)
        return Point.step(self, action)

    train_small_run(make_point_factory(step=step), num_envs=8)
    assert [str(warning.message) for warning in recwarn] == [f"unique to {tmp_path}"]


@pytest.mark.parametrize(
    "create_info",
    [
        pytest.param(lambda flag: {"is_success": flag}, id="bool"),
        pytest.param(lambda flag: {"success": np.float32(flag)}, id="float32"),
        pytest.param(lambda flag: {"is_success": np.array([flag])}, id="array"),
        pytest.param(lambda flag: {"is_success": True} if flag else {}, id="absent on failure"),
    ],
)
def test_success_rate_is_read_from_final_info_dict(create_info):
    factory = make_success_factory(create_info)
    run = train_small_run(factory, batch_size=1, min_episodes=8)
    assert run.progress["success_rate"].tolist() == [0.25, 0.25]
    assert evaluate(run, factory, episodes=8, workers=1)["success_rate"] == 0.25


def test_success_rate_is_absent_without_success_key():
    run = train_small_run(FixedLength)
    assert np.isnan(run.progress["success_rate"]).all()
    assert evaluate(run, FixedLength, workers=1)["success_rate"] is None
