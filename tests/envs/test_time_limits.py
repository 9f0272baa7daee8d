"""The horizon with a declared, overridden or missing time limit, and with frame skipping."""

from functools import partial
from pathlib import Path

import gymnasium as gym
import pytest
from gymnasium.wrappers import MaxAndSkipObservation, RecordEpisodeStatistics, TimeLimit
from helpers import SMALL_FLAGS, train_small_run
from odd_envs import Point
from rollout_helpers import make_task, sample_raw_batch
from stateful_envs import Curriculum, FixedLength
from toy_envs import Toy

from kfold_np import InputError, evaluate

pytestmark = pytest.mark.usefixtures("no_figures")


class HalfRate(gym.Wrapper):
    """Steps the inner environment at every second step of the agent."""

    def reset(self, **options):
        self.is_idle, (self.obs, info) = False, self.env.reset(**options)
        return self.obs, info

    def step(self, action):
        self.is_idle = not self.is_idle
        return (self.obs, 0.0, False, False, {}) if self.is_idle else self.env.step(action)


def make_limited_env():
    return TimeLimit(Toy(length=99), 7)


@pytest.fixture
def low_episode_limit(monkeypatch):
    for module in ("envs.checks", "sampling.rollout"):
        monkeypatch.setattr(f"kfold_np.{module}.MAX_EPISODE_STEPS", 300)


@pytest.mark.parametrize(
    ("source", "env_kwargs", "expected"),
    [
        (make_limited_env, {}, 7),
        (lambda: TimeLimit(make_limited_env(), 5), {}, 5),
        ("Pendulum-v1", {"max_episode_steps": 9}, 9),
        ("CartPole-v1", {"max_episode_steps": -1}, None),
        (FixedLength, {}, None),
    ],
)
def test_horizon_is_declared_time_limit(source, env_kwargs, expected):
    assert make_task(source, env_kwargs).horizon == expected


@pytest.mark.parametrize(
    ("env", "horizon"), [(make_limited_env, 3), (make_limited_env, 12), ("Pendulum-v1", 210)]
)
def test_horizon_replaces_declared_time_limit(env, horizon):
    assert train_small_run(env, horizon=horizon).progress["length_mean"].tolist() == [horizon] * 2


def test_outer_wrapper_observes_truncation_at_horizon():
    env = RecordEpisodeStatistics(make_limited_env())
    train_small_run(lambda: env, horizon=12)
    assert set(env.length_queue) == {12}


@pytest.mark.parametrize("name", ["InnerLimit", "TwoLimits"])
@pytest.mark.parametrize(("horizon", "length"), [(None, 50), (20, 20), (70, 70)])
@pytest.mark.slow
def test_horizon_counts_agent_steps_above_frame_skip(name, horizon, length):
    run = train_small_run(f"odd_envs:{name}-v0", horizon=horizon, iterations=1)
    assert run.progress["length_mean"].tolist() == [length]
    assert evaluate(run, episodes=1, workers=1)["horizon"] == length


@pytest.mark.parametrize("horizon", [1, 2, 5])
def test_horizon_does_not_interrupt_frame_skip(horizon):
    def make_env():
        env = Curriculum(stage_steps=0)  # Each inner step has the reward 1.
        env.length = 100
        return MaxAndSkipObservation(TimeLimit(env, 50), 4)

    assert sample_raw_batch(make_env, 2, horizon).rewards.tolist() == [4] * 2 * horizon


def test_inner_time_limit_may_allow_more_agent_steps():
    run = train_small_run(lambda: HalfRate(gym.make("odd_envs:Point-v0")))
    assert run.progress["length_mean"][0] == 20


def test_horizon_is_optional_for_environment_without_time_limit():
    run = train_small_run(FixedLength)
    assert run.progress["length_mean"].tolist() == [10, 10]
    assert evaluate(run, FixedLength, workers=1)["length_mean"] == 10


@pytest.mark.usefixtures("low_episode_limit")
def test_non_terminating_episode_is_rejected_before_run_directory_exists():
    with pytest.raises(InputError, match=r"within 300 steps.*--horizon"):
        train_small_run(Point, out="run")
    assert not Path("run").exists()


@pytest.mark.usefixtures("low_episode_limit")
def test_non_terminating_episode_in_training_is_aborted():
    class EventuallyEndless(Curriculum):
        def reset(self, *, seed=None, options=None):
            self.length = 10 if self.total_step_count < 400 else None
            return super().reset(seed=seed)

    with pytest.raises(InputError, match=r"within 300 steps.*--horizon"):
        train_small_run(EventuallyEndless, iterations=9)


@pytest.mark.usefixtures("low_episode_limit")
def test_episode_may_end_exactly_at_step_limit():
    run = train_small_run(partial(Toy, length=300), iterations=1, K=1)
    assert run.progress["length_mean"].tolist() == [300]


def test_long_episode_logs_warning(monkeypatch, caplog):
    monkeypatch.setattr("kfold_np.envs.checks.LONG_EPISODE_WARNING_STEPS", 120)
    make_task(partial(Toy, length=150))
    assert "120 steps. --horizon" in caplog.text


def test_pilot_batch_has_one_episode_with_long_horizon():
    run = train_small_run(Point, steps=100, horizon=200)
    assert run.progress["steps"].tolist() == [200 + 200 * run.progress["episodes"][0]]


def test_header_reports_minimum_step_count_that_exceeds_budget(cli):
    flags = ["--steps", 100, "--horizon", 200, "--workers", 1, "--out", "run"]
    _, output, _ = cli("--env", "odd_envs:Point-v0", *SMALL_FLAGS, *flags)
    assert "1,000 steps at least" in output
    assert "steps 1,000" in output
