"""The number of environment instances, and the processes that create them."""

import os
import subprocess
import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import IMPORT_PATH, SMALL_FLAGS, SMALL_SETTINGS, read_results, train_small_run
from numpy.testing import assert_equal
from odd_envs import Point
from rollout_helpers import make_request, open_sampler
from stateful_envs import Curriculum, EpisodeLogger, LifecycleLogger
from toy_envs import Toy

from kfold_np import Config, InputError, evaluate, resume, train

pytestmark = pytest.mark.usefixtures("no_figures")


def read_lifecycle_events():
    return Path("lifecycle.log").read_text().splitlines()


@pytest.mark.parametrize("env", ["stateful_envs:LifecycleLogger-v0", LifecycleLogger])
@pytest.mark.slow
def test_training_creates_one_instance_in_calling_process(env):
    train_small_run(env, workers=2)
    assert read_lifecycle_events() == [f"open {os.getpid()}", f"close {os.getpid()}"]


@pytest.mark.parametrize("function", [evaluate, partial(resume, iterations=3)])
@pytest.mark.slow
def test_stored_run_creates_one_instance_in_calling_process(function):
    run = train_small_run("stateful_envs:LifecycleLogger-v0")
    Path("lifecycle.log").unlink()
    function(run.path, workers=2)
    assert read_lifecycle_events() == [f"open {os.getpid()}", f"close {os.getpid()}"]


def test_num_envs_sets_instance_count():
    train_small_run(LifecycleLogger, num_envs=3)
    assert read_lifecycle_events() == [f"open {os.getpid()}"] * 3 + [f"close {os.getpid()}"] * 3


@pytest.mark.slow
def test_num_envs_is_divided_among_workers():
    train_small_run(LifecycleLogger, num_envs=3, workers=2)
    _, *worker_pids = (line.split()[1] for line in read_lifecycle_events() if "open" in line)
    assert sorted(map(worker_pids.count, set(worker_pids))) == [1, 2]


@pytest.mark.parametrize(
    ("name", "reference_id"),
    [
        ("SharedState", "CartPole-v1"),
        ("SingleLicense", "CartPole-v1"),
        ("FileLocked", "CartPole-v1"),
        ("FileBackedState", "odd_envs:Point-v0"),
    ],
)
@pytest.mark.slow
def test_shared_simulator_result_matches_independent_instances(name, reference_id):
    run = train_small_run(f"odd_envs:{name}-v0", workers=2)
    assert read_results(run.path) == read_results(train_small_run(reference_id, num_envs=4).path)


@pytest.mark.slow
def test_shared_state_is_not_overwritten_before_episode_ends():
    run = train_small_run("stateful_envs:SharedEpisodeId-v0", batch_size=400, workers=2)
    assert run.progress["return_mean"].tolist() == [1, 1]


@pytest.mark.slow
def test_curriculum_counts_every_step_of_run():
    """The API check runs about 200 steps before training starts."""
    progress = train_small_run(partial(Curriculum, 1000), iterations=12, workers=2).progress
    assert set(progress["return_mean"][progress["steps"] <= 800]) == {0}
    assert set(progress["return_mean"][progress["steps"] >= 1100]) == {10}


@pytest.mark.slow
def test_callback_can_set_class_attribute_of_environment(monkeypatch):
    def set_base_reward(row):
        monkeypatch.setattr(Curriculum, "base_reward", row["iteration"])

    config = Config(**SMALL_SETTINGS | {"workers": 2}, iterations=3)
    run = train(config, Curriculum, callback=set_base_reward)
    assert run.progress["return_mean"].tolist() == [0, 10, 20]


@pytest.mark.slow
def test_each_episode_writes_its_own_file(monkeypatch):
    monkeypatch.setattr(EpisodeLogger, "written_paths", paths := [])
    run = train_small_run(EpisodeLogger, workers=2)
    assert len(list(Path().glob("episode_*.csv"))) == len(paths) > run.progress["episodes"].sum()


@pytest.mark.parametrize(
    ("flags", "is_expected"),
    [
        (["--env", "odd_envs:Point-v0"], True),
        (["--env", "odd_envs:Point-v0", "--num-envs", 4], False),
        (["--env", "CartPole-v1"], False),
    ],
)
def test_header_suggests_num_envs_for_single_instance(cli, flags, is_expected):
    status, output, _ = cli(*flags, *SMALL_FLAGS, "--iterations", 1, "--workers", 1)
    assert (status, "--num-envs" in output) == (0, is_expected)


@pytest.mark.parametrize("workers", [1, pytest.param(3, marks=pytest.mark.slow)])
@pytest.mark.parametrize("env_id", ["CartPole-v1", "Hopper-v4", "masked_envs:InfoMask-v0"])
def test_batch_is_identical_at_any_instance_count(env_id, workers):
    results = []
    for options in ({"num_envs": 1}, {"num_envs": 7, "workers": workers}):
        with open_sampler(env_id, **options) as sampler:
            batch, moments, infos = sampler.sample_batch(make_request(sampler.task, 41))
            results.append((asdict(batch), moments, infos))
    assert_equal(*results)


@pytest.mark.parametrize(
    ("num_envs", "workers"), [(3, 1), (64, 1), pytest.param(5, 2, marks=pytest.mark.slow)]
)
def test_run_is_identical_at_any_instance_count(num_envs, workers):
    expected, actual = (
        train_small_run(Point, horizon=10, **settings)
        for settings in ({}, {"num_envs": num_envs, "workers": workers})
    )
    assert read_results(actual.path) == read_results(expected.path)


def test_factory_may_return_existing_instance():
    env = Toy()
    actual, expected = train_small_run(lambda: env), train_small_run(Toy)
    assert read_results(actual.path) == read_results(expected.path)


def test_num_envs_rejects_factory_that_returns_existing_instance():
    env = Toy()
    with pytest.raises(InputError, match="new environment at each call"):
        train_small_run(lambda: env, num_envs=2)


@pytest.mark.slow
def test_locally_registered_spec_is_passed_to_workers(monkeypatch):
    class LocalCurriculum(Curriculum):
        base_reward = 1.0

    wrappers = (gym.wrappers.ClipReward.wrapper_spec(max_reward=0.5),)
    spec = gym.envs.registration.EnvSpec(
        "Local-v0", LocalCurriculum, max_episode_steps=6, additional_wrappers=wrappers
    )
    monkeypatch.setitem(gym.registry, "Local-v0", spec)
    run = train_small_run("Local-v0", workers=2, num_envs=2)
    assert run.progress["return_mean"].tolist() == [3, 3]


@pytest.mark.slow
def test_definitions_in_main_script_apply_with_two_workers():
    Path("script.py").write_text("""
import gymnasium as gym, odd_envs
from kfold_np import Config, train

class UnitReward(gym.RewardWrapper):
    def reward(self, reward):
        return 1.0

wrappers = [UnitReward.wrapper_spec()]
gym.register("Wrapped-v0", "odd_envs:Point", max_episode_steps=3, additional_wrappers=wrappers)
gym.register("Nested-v0", lambda: gym.make("Wrapped-v0"))
odd_envs.Point.step = lambda self, action: (action, 2.0, False, False, {})
for env in ("Wrapped-v0", "Nested-v0", "Point-v0"):
    config = Config(env=env, workers=2, iterations=1, batch_size=20, K=1)
    print(train(config).progress["return_mean"][0])
""")
    environment = os.environ | {"PYTHONPATH": IMPORT_PATH}
    output = subprocess.check_output([sys.executable, "script.py"], env=environment)
    assert np.array(output.split(), float).tolist() == [3, 3, 20]
