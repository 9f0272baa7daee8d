"""The resources that a run holds while it trains: settings, plugins, environment and workers."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from kfold_np.config.settings import Config, ResolvedConfig
from kfold_np.config.task_defaults import TaskProperties, resolve_config
from kfold_np.envs.action_scale import choose_action_scale
from kfold_np.envs.factory import Env
from kfold_np.envs.task import Task, create_task, open_instances
from kfold_np.errors import InputError
from kfold_np.numerics.mlp import MLP
from kfold_np.sampling.sampler import Sampler
from kfold_np.training.components import Plugins, UserComponents, load_plugins
from kfold_np.utils.cpu import get_usable_core_count, limit_blas_threads
from kfold_np.utils.memory import get_memory_limit
from kfold_np.utils.worker_pool import WorkerPool


@dataclass(frozen=True)
class Learner:
    config: ResolvedConfig
    plugins: Plugins
    task: Task
    sampler: Sampler
    pool: WorkerPool


@contextmanager
def open_learner(config: Config, components: UserComponents) -> Iterator[Learner]:
    """Validate the environment and resolve `config`. Release the resources on context exit."""
    source, env_kwargs = components.env or config.env, config.env_kwargs or {}
    if source is None:
        raise InputError("--env is required: pass an environment id, such as --env Hopper-v4")
    plugins = load_plugins(config, components)
    with limit_blas_threads(), WorkerPool(config.workers or get_usable_core_count()) as pool:
        # Start the workers now, so that their imports overlap with the environment checks.
        pool.start("kfold_np.sampling.sampler")
        with open_instances(source, env_kwargs) as envs:
            task = create_task(source, env_kwargs, envs[0], config.horizon, config.action_masks)
            properties = get_task_properties(config, task, envs[0])
            resolved = resolve_for_task(config, components, task, properties)
            task = replace(task, spaces=task.spaces.with_action_scale(resolved.action_scale))
            check_memory(resolved, task, resolved.batch_size)
            sampler = Sampler(task, envs, pool, config.num_envs, config.backend == "auto")
            yield Learner(resolved, plugins, task, sampler, pool)


def get_task_properties(config: Config, task: Task, env: Env) -> TaskProperties:
    return TaskProperties(
        task.name,
        task.spaces.continuous_action_dim,
        task.dt,
        task.horizon,
        is_gymnasium_mujoco=type(env.unwrapped).__module__.startswith("gymnasium.envs.mujoco."),
        action_scale=config.action_scale or choose_action_scale(env, task.spaces, task.horizon),
        obs_size=task.spaces.obs_size,
    )


def resolve_for_task(
    config: Config, components: UserComponents, task: Task, properties: TaskProperties
) -> ResolvedConfig:
    # `shared_seeds` requires a cross-fitted baseline, so it defaults to False without one.
    is_baseline_none = config.baseline == "none" and components.baseline is None
    if config.shared_seeds is None and (
        config.advantages or components.advantages or is_baseline_none
    ):
        config = config.with_settings(shared_seeds=False)
    return resolve_config(
        config.with_settings(env=task.name) if task.is_registered else config, properties
    )


def check_memory(config: ResolvedConfig, task: Task, step_count: float) -> None:
    """Reject a batch of `step_count` steps before sampling it, if it cannot fit in memory."""
    d, item_size = task.spaces.obs_size, np.dtype(config.dtype).itemsize
    baseline_float_counts = {
        "mlp": MLP((d, *config.baseline_hidden, 1), 0).parameter_count * 3 * config.K,
        "linear": 3 * (2 * d) ** 2,
    }
    required_bytes = step_count * (24 * d + item_size * sum(config.policy_hidden))
    required_bytes += 8 * baseline_float_counts.get(config.baseline, 0)
    if required_bytes > get_memory_limit():
        raise InputError(
            f"this run requires about {required_bytes / 1e9:.1f} GB of memory, and the limit is "
            f"{get_memory_limit() / 1e9:.1f} GB: lower --batch-size, --min-episodes, --K or the "
            "layer sizes"
        )
