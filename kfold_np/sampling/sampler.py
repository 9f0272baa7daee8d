"""Managing the environment instances, and distributing a batch's episodes over them."""

import atexit
import pickle
from dataclasses import fields
from functools import cache
from itertools import chain, pairwise, repeat
from typing import Any

import cloudpickle
import numpy as np

from kfold_np.core.batch import Batch
from kfold_np.envs.backend import Backend, GymnasiumBackend
from kfold_np.envs.factory import Env, close_envs
from kfold_np.envs.mujoco.backend import MujocoBackend
from kfold_np.envs.mujoco.locomotion_specs import get_locomotion_version
from kfold_np.envs.task import Task
from kfold_np.errors import InputError
from kfold_np.sampling.rollout import (
    RolloutRequest,
    RolloutResult,
    collect_rollouts,
    concatenate_masks,
)
from kfold_np.utils.worker_pool import WorkerPool

# Instances of a Gymnasium environment per worker. More would exceed the cache for no gain.
BUILTIN_INSTANCES_PER_WORKER = 32


class Sampler:
    """Samples a custom environment on one in-process instance, unless `num_envs` exceeds 1.

    `envs` contains the instance that `task` was created from. The caller must close every instance
    in `envs`.
    """

    def __init__(
        self,
        task: Task,
        envs: list[Env],
        pool: WorkerPool,
        num_envs: int | None,
        allow_batched: bool,
    ) -> None:
        self.task, self.pool = task, pool
        default_count = BUILTIN_INSTANCES_PER_WORKER * pool.count if task.is_builtin else 1
        self.instance_count = num_envs or default_count
        self.process_count = min(pool.count, self.instance_count)
        is_locomotion = get_locomotion_version(envs[0].unwrapped) is not None
        self.is_batched = allow_batched and task.is_builtin and is_locomotion
        if self.process_count == 1:
            self.local = LocalSampler(task, envs, self.instance_count, self.is_batched)
            return
        envs.pop().close()
        try:
            self.serialized_task = cloudpickle.dumps(task)
        except Exception as error:
            raise InputError(
                f"cannot send the environment to the workers ({error}): add --workers 1"
            ) from error

    def sample_batch(self, request: RolloutRequest) -> RolloutResult:
        """Return the episodes of `request` in index order, with normalized observations."""
        if self.process_count == 1:
            return self.local.sample_batch(request)
        # All workers are idle, so part i always runs in worker i, on that worker's instances.
        parts = _split_evenly(request.episode_indices, self.process_count)
        requests = [request._replace(episode_indices=part) for part in parts]
        capacities = map(len, _split_evenly(range(self.instance_count), self.process_count))
        arguments = repeat(self.serialized_task), capacities, repeat(self.is_batched), requests
        return _concatenate_results(self.pool.map(_sample_in_worker, *arguments))


class LocalSampler:
    """Samples in the current process, on up to `capacity` instances."""

    def __init__(self, task: Task, envs: list[Env], capacity: int, is_batched: bool) -> None:
        self.backend: Backend = GymnasiumBackend(task, envs, capacity)
        self.truncation_step = task.truncation_step
        if is_batched:
            self.backend = MujocoBackend(envs[0].unwrapped, task.spaces, capacity)
            self.truncation_step = task.horizon  # This backend bypasses the TimeLimit wrapper.

    def sample_batch(self, request: RolloutRequest) -> RolloutResult:
        result = collect_rollouts(self.backend, request, self.truncation_step)
        return result._replace(batch=request.actor.normalize_batch(result.batch))


def _sample_in_worker(
    serialized_task: bytes, capacity: int, is_batched: bool, request: RolloutRequest
) -> RolloutResult:
    return _get_worker_sampler(serialized_task, capacity, is_batched).sample_batch(request)


@cache
def _get_worker_sampler(serialized_task: bytes, capacity: int, is_batched: bool) -> LocalSampler:
    """Return this worker's sampler, cached across batches. The parent sends `serialized_task`."""
    task: Task = pickle.loads(serialized_task)
    envs = [task.make_instance()]
    atexit.register(close_envs, envs)
    return LocalSampler(task, envs, capacity, is_batched)


def _split_evenly(indices: range, max_part_count: int) -> list[range]:
    part_count = min(max_part_count, len(indices))
    bounds = (len(indices) * i // part_count for i in range(part_count + 1))
    return [indices[start:stop] for start, stop in pairwise(bounds)]


def _concatenate_results(results: list[RolloutResult]) -> RolloutResult:
    batches, moments, infos = zip(*results)
    columns: dict[str, Any] = {x.name: [getattr(b, x.name) for b in batches] for x in fields(Batch)}
    masks = concatenate_masks(columns.pop("action_masks"), map(len, columns["obs"]))
    arrays = {name: np.concatenate(x) for name, x in columns.items() if x[0] is not None}
    batch = Batch(**arrays, action_masks=masks)
    return RolloutResult(batch, tuple(map(np.concatenate, zip(*moments))), list(chain(*infos)))
