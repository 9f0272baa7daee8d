"""Helpers that sample episodes with the package's sampler or a reference Gymnasium loop."""

from contextlib import contextmanager
from dataclasses import asdict, replace

import numpy as np
from numpy.testing import assert_allclose, assert_equal

from kfold_np.core.normalizer import Normalizer
from kfold_np.envs.backend import GymnasiumBackend
from kfold_np.envs.task import create_task, open_instances
from kfold_np.numerics.mlp import MLP
from kfold_np.sampling.actor import Actor, build_policy
from kfold_np.sampling.random_streams import RandomKey, RandomStream
from kfold_np.sampling.rollout import RolloutRequest, collect_rollouts
from kfold_np.sampling.sampler import Sampler
from kfold_np.utils.worker_pool import WorkerPool

KEY = RandomKey(0, RandomStream.SAMPLE, 1)


@contextmanager
def open_task(source, env_kwargs=None, horizon=None):
    with open_instances(source, env_kwargs or {}) as envs:
        yield create_task(source, env_kwargs or {}, envs[0], horizon), envs


@contextmanager
def open_sampler(source, env_kwargs=None, horizon=None, workers=1, num_envs=None, batched=True):
    with WorkerPool(workers) as pool, open_task(source, env_kwargs, horizon) as (task, envs):
        yield Sampler(task, envs, pool, num_envs, allow_batched=batched)


def make_task(source, env_kwargs=None, horizon=None):
    with open_task(source, env_kwargs, horizon) as (task, _):
        return task


def make_actor(spaces):
    """Return a random policy whose actions depend strongly on the observation."""
    policy = build_policy(spaces, MLP((spaces.obs_size, 32, 16, spaces.output_size), 2))
    theta = policy.init_parameters(np.random.default_rng(0))
    policy.net.split_layers(theta)[-1][0][:] *= 30
    normalizer = Normalizer.create_identity(spaces.obs_size)
    return Actor(policy, theta.astype(np.float32), normalizer, spaces)


def make_request(task, episode_count, key=KEY):
    return RolloutRequest(make_actor(task.spaces), key, range(episode_count))


def sample_raw_batch(source, episode_count, horizon=None, key=KEY):
    """Return a batch with raw observations, from up to three concurrent instances."""
    with open_task(source, horizon=horizon) as (task, envs):
        backend, request = GymnasiumBackend(task, envs, 3), make_request(task, episode_count, key)
        return collect_rollouts(backend, request, task.truncation_step).batch


def run_reference_loop(env, actor, key, episode_count, horizon=None, group_size=1):
    """Return the expected fields of a batch, by Gymnasium's standard loop on one instance."""
    fields = {name: [] for name in ("obs", "rewards", "lengths", "last_obs", "terminated")}
    for index in range(episode_count):
        rng = key.make_rng(index)
        own_seed = int(rng.integers(2**31))
        if index % group_size == 0:
            group_seed = own_seed
        obs, info = env.reset(seed=group_seed)
        length, terminated, truncated = 0, False, False
        while not (terminated or truncated or length == horizon):
            fields["obs"].append(np.array(obs))
            action = actor(obs, rng, action_mask=info.get("action_mask"))
            obs, reward, terminated, truncated, info = env.step(action)
            fields["rewards"].append(reward)
            length += 1
        fields["lengths"].append(length)
        fields["last_obs"].append(np.array(obs))
        fields["terminated"].append(terminated)
    for name in ("obs", "last_obs"):
        fields[name] = actor.normalize_observations(np.array(fields[name], float))
    return {name: np.array(values) for name, values in fields.items()}


def assert_batch_has_fields(batch, expected_fields):
    assert_equal({name: getattr(batch, name) for name in expected_fields}, expected_fields)


def sample_on_both_backends(env_id, env_kwargs=None, horizon=None, episode_count=3):
    """Return the raw results of the batched backend, whose slots are reused, and of Gymnasium's."""
    results = []
    for batched, num_envs in ((True, 2), (False, 1)):
        with open_sampler(env_id, env_kwargs, horizon, 1, num_envs, batched) as sampler:
            assert sampler.is_batched == batched
            local, request = sampler.local, make_request(sampler.task, episode_count)
            results.append(collect_rollouts(local.backend, request, local.truncation_step))
    return results


def assert_results_equal(actual, expected):
    """Compare rewards within a tolerance, as summation order differs, and other fields exactly."""
    assert_allclose(actual.batch.rewards, expected.batch.rewards, rtol=1e-14, atol=1e-12)
    assert_equal(*(asdict(replace(x.batch, rewards=None)) for x in (actual, expected)))
    assert_equal(actual.infos, expected.infos)
