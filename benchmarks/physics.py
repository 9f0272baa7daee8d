"""An upper bound on sampling speed: the sampled episodes, replayed with only `mj_step`."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from time import perf_counter
from typing import NamedTuple

import mujoco
import numpy as np

from kfold_np.core.batch import Batch
from kfold_np.envs.mujoco.backend import MujocoBackend
from kfold_np.envs.mujoco.runtime import disable_mujoco_timers
from kfold_np.envs.task import Task
from kfold_np.numerics import Array
from kfold_np.sampling.actor import Actor
from kfold_np.sampling.random_streams import RandomKey, RandomStream
from kfold_np.sampling.rollout import RolloutRequest, collect_rollouts
from kfold_np.training.learner import Learner

RANDOM_KEY = RandomKey(0, RandomStream.AUDIT, 0)


class RecordedEpisode(NamedTuple):
    seed: int
    actions: Array


def extract_episodes(actor: Actor, batch: Batch) -> list[RecordedEpisode]:
    """Return the episodes of `batch`, with the reset seeds that derive from `RANDOM_KEY`."""
    actions = actor.spaces.to_env_actions(batch.actions).astype(float)
    return [
        RecordedEpisode(int(RANDOM_KEY.make_rng(index).integers(2**31)), episode_actions)
        for index, episode_actions in enumerate(np.split(actions, batch.lengths.cumsum()[:-1]))
    ]


@contextmanager
def open_backend(task: Task, slot_count: int) -> Iterator[MujocoBackend]:
    with closing(task.make_instance()) as env:
        backend = MujocoBackend(env.unwrapped, task.spaces, slot_count)
        backend.allocate_slots(slot_count)
        yield backend


@disable_mujoco_timers()
def measure_physics_seconds(task: Task, episodes: list[RecordedEpisode]) -> float:
    """Return the seconds spent in `mj_step` to replay `episodes`, excluding resets.

    MuJoCo's profiler and constraint island discovery are disabled, as in sampling.
    """
    with open_backend(task, slot_count=1) as backend:
        model, simulation, seconds = backend.env.model, backend.simulations[0], 0.0
        for seed, actions in episodes:
            backend.reset(0, seed)
            start_time = perf_counter()
            for action in actions:
                simulation.ctrl[:] = action
                mujoco.mj_step(model, simulation.data, backend.env.frame_skip)
            seconds += perf_counter() - start_time
    return seconds


def measure_physics_fraction(learner: Learner, actor: Actor, N: int) -> float:
    """Return (physics time ÷ worker count) ÷ sampling time, for N episodes.

    All workers replay the episodes concurrently, so that they contend as they do in sampling.
    """
    start_time = perf_counter()
    batch = learner.sampler.sample_batch(RolloutRequest(actor, RANDOM_KEY, range(N))).batch
    sampling_seconds, worker_count = perf_counter() - start_time, learner.pool.count
    replay = partial(measure_physics_seconds, learner.task)
    physics_seconds = learner.pool.map(replay, [extract_episodes(actor, batch)] * worker_count)
    return np.mean(physics_seconds) / worker_count / sampling_seconds


def measure_loop_overhead(task: Task, actor: Actor) -> float:
    """Return the microseconds per rollout loop iteration with two episodes, excluding physics."""
    request = RolloutRequest(actor, RANDOM_KEY, range(2))
    with open_backend(task, slot_count=2) as backend:
        start_time = perf_counter()
        batch = collect_rollouts(backend, request, task.horizon).batch
        seconds = perf_counter() - start_time
    physics_seconds = measure_physics_seconds(task, extract_episodes(actor, batch))
    return 1e6 * (seconds - physics_seconds) / batch.lengths.max()
