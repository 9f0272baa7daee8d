"""`evaluate`: its statistics, and the environment and horizon that it selects."""

import json
from functools import partial

import gymnasium as gym
import pytest
from gymnasium.spaces import Box
from helpers import train_small_run
from odd_envs import Point
from toy_envs import Toy

from kfold_np import InputError, evaluate
from kfold_np.sampling.sampler import Sampler

pytestmark = pytest.mark.usefixtures("no_figures")
evaluate_briefly = partial(evaluate, episodes=2, workers=1)
make_pendulum = partial(gym.make, "Pendulum-v1")
make_constant_env = partial(Toy, length=3, action=Box(-9, 9, (1,)), observation=Box(1, 1, (1,)))


class FixedLengthPoint(Point):
    """Terminates after 29 steps, without a TimeLimit wrapper."""

    def reset(self, *, seed=None, options=None):
        self.remaining_steps = 29
        return super().reset(seed=seed)

    def step(self, action):
        self.remaining_steps -= 1
        return *super().step(action)[:2], self.remaining_steps == 0, False, {}


@pytest.fixture
def pendulum_run(no_figures):
    return train_small_run("Pendulum-v1", env_kwargs={"g": 5.0}, horizon=30)


@pytest.fixture
def factory_run(no_figures):
    return train_small_run(make_constant_env, horizon=5, action_scale=1)


def measure_return(run, env=None, **options):
    return evaluate_briefly(run, env, **options)["return_mean"]


def test_deterministic_return_matches_the_stored_policy(factory_run):
    result = evaluate(factory_run, make_constant_env, episodes=300, deterministic=True, workers=1)
    assert result["return_mean"] == pytest.approx(-3 * factory_run.policy([1.0])[0] ** 2)
    assert result["return_std"] < 1e-9


def test_actions_are_sampled_by_default(factory_run):
    assert evaluate_briefly(factory_run, make_constant_env)["return_std"] > 0


@pytest.mark.slow
def test_each_evaluation_chunk_samples_distinct_episodes(factory_run):
    one_chunk, two_chunks = (
        measure_return(factory_run, make_constant_env, episodes=n) for n in (256, 512)
    )
    assert one_chunk != pytest.approx(two_chunks)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, r"evaluate\(path, env=...\)"),
        ({"env": Toy}, "observation_space"),
        ({"env": Toy()}, "env must be an id or a function"),
        ({"env": make_constant_env, "deterministic": "yes"}, "--deterministic must be"),
        ({"env": make_constant_env, "episodes": 0}, "--episodes must be"),
        ({"env": make_constant_env, "video": "episode.mp4"}, r"expected the suffix \.gif"),
        ({"env": make_constant_env, "video": "episode.gif"}, "render_mode="),
    ],
)
@pytest.mark.slow
def test_invalid_argument_is_rejected(factory_run, options, message):
    with pytest.raises(InputError, match=message):
        evaluate_briefly(factory_run, **options)


def test_video_rejects_a_render_result_that_is_not_an_image(factory_run):
    def make_env():
        env = make_constant_env()
        env.render_mode, env.render = "rgb_array", lambda: None
        return env

    with pytest.raises(InputError, match=r"expected an image from render\(\), got None"):
        evaluate_briefly(factory_run, make_env, video="episode.gif")


def test_env_kwargs_override_stored_env_kwargs(pendulum_run):
    expected = measure_return(pendulum_run, partial(make_pendulum, g=12.0), horizon=30)
    assert measure_return(pendulum_run, env_kwargs={"g": 12.0}) == expected
    assert measure_return(pendulum_run) != expected


def test_eval_command_passes_the_environment_flags(pendulum_run, cli):
    flags = ["--env", "Pendulum-v1", "--env-kwargs", '{"g": 12.0}', "--horizon", 30]
    _, stdout, _ = cli("eval", pendulum_run.path, "--json", "--episodes", 2, "--workers", 1, *flags)
    assert json.loads(stdout) == evaluate_briefly(pendulum_run, env_kwargs={"g": 12.0})


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 30),
        ({"horizon": 7}, 7),
        ({"env_kwargs": {"max_episode_steps": 40}}, 40),
        ({"env": "Pendulum-v1"}, 200),
        ({"env": partial(make_pendulum, max_episode_steps=295)}, 295),
    ],
    ids=["stored", "horizon", "env_kwargs", "id", "factory"],
)
@pytest.mark.slow
def test_explicit_time_limit_overrides_the_stored_horizon(pendulum_run, options, expected):
    assert evaluate_briefly(pendulum_run, **options)["length_mean"] == expected


@pytest.mark.parametrize(
    "factory",
    [make_pendulum, lambda: make_pendulum(), Point, FixedLengthPoint],
    ids=["partial", "lambda", "no time limit", "fixed length"],
)
def test_training_factory_uses_the_training_horizon(factory):
    assert evaluate_briefly(train_small_run(factory, horizon=20), factory)["length_mean"] == 20


def test_stored_horizon_bounds_step_count_without_a_time_limit():
    class CountingPoint(Point):
        step_count = 0

        def step(self, action):
            CountingPoint.step_count += 1
            return super().step(action)

    run = train_small_run(CountingPoint, horizon=20)
    CountingPoint.step_count = 0
    evaluate(run, CountingPoint, episodes=1, workers=1)
    assert CountingPoint.step_count < 300  # The environment checks run about 200 steps.


def test_different_environment_without_a_time_limit_inherits_the_stored_horizon():
    run = train_small_run(Point, horizon=10)
    assert evaluate_briefly(run, FixedLengthPoint)["length_mean"] == 10


@pytest.mark.parametrize(
    ("stored_horizon", "options", "warning_count"),
    [
        pytest.param(10, {"env": FixedLengthPoint}, 1, id="truncated"),
        pytest.param(29, {"env": FixedLengthPoint}, 0, id="terminated at the horizon"),
        pytest.param(10, {"env": FixedLengthPoint, "horizon": 10}, 0, id="explicit horizon"),
        pytest.param(10, {"env": Point}, 0, id="training environment"),
    ],
)
def test_truncation_by_an_inherited_horizon_warns(caplog, stored_horizon, options, warning_count):
    evaluate_briefly(train_small_run(Point, horizon=stored_horizon), **options)
    assert caplog.text.count("--horizon") == warning_count


def test_environment_without_a_horizon_defaults_to_one_instance(monkeypatch):
    run, instance_counts = train_small_run("FrozenLake-v1"), []
    sample_batch = Sampler.sample_batch

    def record_instance_count(sampler, request):
        instance_counts.append(sampler.instance_count)
        return sample_batch(sampler, request)

    monkeypatch.setattr(Sampler, "sample_batch", record_instance_count)
    evaluate_briefly(run, env_kwargs={"max_episode_steps": -1})
    assert instance_counts == [1]


def test_partial_training_factory_receives_unbound_stored_kwargs():
    run = train_small_run(Point, env_kwargs={"reward_scale": 100}, horizon=5)
    unscaled = measure_return(run, partial(Point, reward_scale=1))
    assert measure_return(run, Point) == pytest.approx(100 * unscaled)


def test_variadic_training_factory_receives_the_stored_kwargs():
    run = train_small_run(make_pendulum, env_kwargs={"g": 5.0})
    expected = measure_return(run, "Pendulum-v1", env_kwargs={"g": 5.0})
    assert measure_return(run, make_pendulum) == expected


@pytest.mark.parametrize(
    ("factory", "expected_scale"),
    [
        pytest.param(
            lambda reward_scale, unused=0: Point(reward_scale=reward_scale), 100, id="required"
        ),
        pytest.param(lambda reward_scale=1: Point(reward_scale=reward_scale), 1, id="default"),
        pytest.param(lambda: Point(), 1, id="absent"),
    ],
)
def test_different_factory_receives_only_required_stored_kwargs(factory, expected_scale):
    run = train_small_run(
        lambda reward_scale: Point(reward_scale=reward_scale),
        env_kwargs={"reward_scale": 100},
        horizon=5,
    )
    assert measure_return(run, factory) == pytest.approx(
        expected_scale * measure_return(run, Point)
    )
