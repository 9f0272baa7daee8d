"""The rollout loop: episode boundaries, random streams and the actions that it records."""

from dataclasses import asdict, replace
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box
from helpers import take_gradient_step
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from rollout_helpers import KEY, make_actor, make_task, open_sampler, sample_raw_batch
from toy_envs import LinearQuadratic, Toy

from kfold_np import RunError
from kfold_np.core.batch import partition_trajectories
from kfold_np.core.crossfit import AdvantageEstimator
from kfold_np.core.gaussian import GaussianPolicy
from kfold_np.core.kfold import KFoldUpdater
from kfold_np.core.normalizer import Normalizer, compute_trajectory_moments
from kfold_np.core.simple_baselines import ConstantBaseline
from kfold_np.numerics.mlp import MLP
from kfold_np.sampling.actor import Actor
from kfold_np.sampling.random_streams import RandomStream
from kfold_np.sampling.rollout import RolloutRequest


@pytest.mark.parametrize("env_id", ["Pendulum-v1", "HalfCheetah-v4"])
def test_concurrent_episode_equals_sequential_gymnasium_episode(env_id):
    task = make_task(env_id, horizon=250)
    actor, env, rng = make_actor(task.spaces), task.make_instance(), KEY.make_rng(2)
    batch = sample_raw_batch(env_id, 3, horizon=250).select_trajectories(np.arange(3) == 2)
    obs, _ = env.reset(seed=int(rng.integers(2**31)))
    for t in range(250):
        assert_array_equal(batch.obs[t], obs)
        obs, reward, _, truncated, _ = env.step(actor(obs, rng))
        assert (batch.rewards[t], truncated) == (reward, t == 249)
    assert_array_equal(batch.last_obs, [obs])


@pytest.mark.parametrize("field", ["obs", "actions"])
def test_episodes_differ_between_random_keys(field):
    changes = [{}, {"seed": 1}, {"iteration": 2}, {"stream": RandomStream.EVAL}]
    batches = [sample_raw_batch(Toy, 20, key=KEY._replace(**change)) for change in changes]
    values = np.concatenate([getattr(batch, field)[:, 0] for batch in batches])
    assert len(set(values)) == len(values) == 4 * 20 * 2


@pytest.mark.parametrize(
    ("horizon", "length", "terminated"),
    [(None, 2, True), (9, 2, True), (2, 2, True), (1, 1, False)],
)
def test_no_transition_spans_two_episodes(horizon, length, terminated):
    batch = sample_raw_batch(Toy, 70, horizon)
    assert batch.lengths.tolist() == [length] * 70
    assert batch.terminated.tolist() == [terminated] * 70


def test_truncation_by_environment_ends_episode():
    class SelfTruncating(Toy):
        def step(self, action):
            obs, reward, terminated, _, info = super().step(action)
            return obs, reward, False, terminated, info

    batch = sample_raw_batch(SelfTruncating, 3, horizon=9)
    assert (batch.lengths.tolist(), batch.terminated.any()) == ([2, 2, 2], False)


def test_only_environment_receives_clipped_action():
    batch = sample_raw_batch(partial(Toy, action=Box(-0.1, 0.1, (1,))), 100)
    assert np.abs(batch.actions).max() > 2
    assert_allclose(batch.rewards, -((0.1 * batch.actions[:, 0].clip(-1, 1)) ** 2), rtol=1e-5)


def test_environment_may_reuse_buffers():
    buffer = np.zeros(2)

    class BufferReusing(gym.Wrapper):
        def step(self, action):
            buffer[:], *outcome = self.env.step(action)
            action[:] = 0
            return buffer, *outcome

    actual, expected = (sample_raw_batch(env, 5) for env in (lambda: BufferReusing(Toy()), Toy))
    assert_equal(asdict(actual), asdict(expected))


@pytest.mark.parametrize("fault", ["observation", "reward"])
def test_non_finite_value_is_reported_with_its_episode(fault):
    with pytest.raises(RunError, match=f"non-finite {fault} in iteration 1, episode 0"):
        sample_raw_batch(partial(Toy, fault=fault), 3)


def test_normalizer_pools_trajectory_moments_of_several_batches():
    x = np.random.default_rng(0).normal(100, 3, (60, 2))
    normalizer = Normalizer.create_identity(2)
    for rows, lengths in ((x[:7], [7]), (x[7:], [1, 50, 2])):
        normalizer = normalizer.merge_moments(*compute_trajectory_moments(rows, np.array(lengths)))
    assert_allclose([normalizer.mean, normalizer.var], [x.mean(0), x.var(0)])


def test_normalizer_ignores_feature_that_has_been_constant():
    moments = compute_trajectory_moments(np.zeros((7, 1)), np.array([7]))
    normalizer = Normalizer.create_identity(1).merge_moments(*moments)
    assert_allclose(normalizer(np.array([[5.0]])), [[0]], atol=1e-6)


@pytest.mark.slow
def test_sampled_linear_quadratic_gradient_is_unbiased():
    """With a = w s + c + σ ε on `LinearQuadratic`, J is a function of E[s] and Var[s]."""
    gamma, T, N, batch_count = 0.9, 3, 4, 2500
    theta = np.array([-0.5, 0.2, np.log(0.7)])

    def compute_objective(w, c, log_sigma):
        mean, var, total, noise = 0, 1, 0, np.exp(2 * log_sigma)
        for t in range(T):
            total -= gamma**t * (mean**2 + var + (w * mean + c - 1) ** 2 + w**2 * var + noise)
            mean, var = (1 + w) * mean + c, (1 + w) ** 2 * var + noise
        return total

    # Complex-step differentiation.
    expected = np.array([compute_objective(*theta + 1e-20j * e).imag / 1e-20 for e in np.eye(3)])
    policy = GaussianPolicy(MLP((1, 1), 0))
    with open_sampler(LinearQuadratic, horizon=T, num_envs=32) as sampler:
        actor = Actor(policy, theta, Normalizer.create_identity(1), sampler.task.spaces)
        episodes = sampler.sample_batch(RolloutRequest(actor, KEY, range(N * batch_count))).batch
    batches = list(
        map(episodes.select_trajectories, partition_trajectories(episodes.N, batch_count))
    )

    def compute_max_z_score(estimator):
        updater = KFoldUpdater(policy, estimator, take_gradient_step)
        rng = np.random.default_rng(0)
        states = [estimator.baseline.init(1, rng)] * estimator.K
        g = np.array([updater.update_policy(theta, states, x, rng).theta - theta for x in batches])
        return np.max(np.abs(g.mean(0) - expected) / (g.std(0, ddof=1) / batch_count**0.5))

    cross_fitted = AdvantageEstimator(ConstantBaseline(), 2, gamma, discount_weighting=True)
    assert compute_max_z_score(cross_fitted) < 3.5
    assert compute_max_z_score(replace(cross_fitted, K=1, same_batch=True)) > 5
