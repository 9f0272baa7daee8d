"""Evaluating a stored policy's return on a Gymnasium environment."""

import logging
import math
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from kfold_np.api.run import Run, load
from kfold_np.config.settings import parse_setting
from kfold_np.envs.backend import compute_success_rate, count_diverged
from kfold_np.envs.factory import Env, EnvFactory
from kfold_np.envs.space_serialization import check_spaces_match
from kfold_np.envs.spaces import Spaces
from kfold_np.envs.task import create_task, open_instances
from kfold_np.envs.time_limits import get_time_limits
from kfold_np.errors import InputError
from kfold_np.sampling.random_streams import RandomKey, RandomStream
from kfold_np.sampling.rollout import RolloutRequest
from kfold_np.sampling.sampler import Sampler
from kfold_np.training.record import describe_factory, require_components
from kfold_np.utils.cpu import get_usable_core_count, limit_blas_threads
from kfold_np.utils.imports import get_parameters
from kfold_np.utils.parsing import make_integer_parser, parse_boolean, parse_value
from kfold_np.utils.worker_pool import WorkerPool
lazy from kfold_np.api.video import prepare_video, record_video

CHUNK_EPISODE_COUNT = 256  # Bounds memory usage for any value of `episodes`.


def evaluate(
    run: Run | str | os.PathLike[str],
    env: str | EnvFactory | None = None,
    *,
    env_kwargs: dict[str, Any] | None = None,
    horizon: int | None = None,
    episodes: int = 20,
    deterministic: bool = False,
    seed: int | None = None,
    workers: int | None = None,
    num_envs: int | None = None,
    video: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Measure undiscounted returns on episodes whose seeds training never uses.

    `env_kwargs` and `horizon` modify the run's environment, and `env` replaces it.
    `video` is the path of a GIF of the first episode.
    """
    run = run if isinstance(run, Run) else load(run)
    episodes = parse_value("--episodes", make_integer_parser(1, 100_000), episodes)
    deterministic = parse_value("--deterministic", parse_boolean, deterministic)
    seed = run.config.seed if seed is None else parse_setting("seed", seed)
    core_count = parse_setting("workers", workers) or get_usable_core_count()
    num_envs, horizon = parse_setting("num_envs", num_envs), parse_setting("horizon", horizon)
    source, kwargs = _select_environment(run, env, parse_setting("env_kwargs", env_kwargs) or {})
    with (
        limit_blas_threads(),
        WorkerPool(core_count) as pool,
        open_instances(source, kwargs) as envs,
    ):
        spaces = Spaces(envs[0].observation_space, envs[0].action_space)
        check_spaces_match(spaces, run.policy.spaces, "this run")
        actor = replace(run.policy, spaces=spaces.with_action_scale(run.config.action_scale))
        key = RandomKey(seed, RandomStream.EVAL, 0)
        request = RolloutRequest(actor, key, range(1), deterministic)
        step_limit = horizon or _get_default_horizon(run, env, kwargs, envs[0])
        task = create_task(source, kwargs, envs[0], step_limit, actor.uses_action_masks)
        task = replace(task, spaces=actor.spaces)
        # Without a horizon, a non-terminating episode fills one buffer per instance.
        if task.horizon is None:
            num_envs = num_envs or 1
        if video is not None:
            prepare_video(task, envs[0], video := Path(video).expanduser())
        sampler = Sampler(task, envs, pool, num_envs, allow_batched=False)
        statistics, has_reached_horizon = _measure_episodes(sampler, request, episodes)
    is_other_env = env not in (None, run.config.env) and not _is_training_factory(run, env)
    if is_other_env and step_limit != horizon and has_reached_horizon:
        logging.getLogger(__name__).warning(
            f"Episodes were truncated at the run's horizon of {step_limit:,} steps, because this "
            "environment has no time limit. --horizon sets another."
        )
    # The sampler's instances are already closed, because the environment may be a singleton.
    if video is not None:
        record_video(task, request, video)
    return statistics | {
        "episodes": episodes,
        "deterministic": deterministic,
        "reproducible": task.is_reproducible,
        "env": task.name,
        "horizon": task.horizon,
        "iteration": run.checkpoint.iteration,
        "measured_by_row": run.measured_by["iteration"] if run.measured_by else None,
    }


def _measure_episodes(
    sampler: Sampler, request: RolloutRequest, episode_count: int
) -> tuple[dict[str, Any], bool]:
    """Return the statistics, and whether the horizon truncated an episode."""
    returns, lengths, infos, has_reached_horizon = [], [], [], False
    for start in range(0, episode_count, CHUNK_EPISODE_COUNT):
        key = request.key._replace(iteration=start)
        indices = range(min(CHUNK_EPISODE_COUNT, episode_count - start))
        rollouts = sampler.sample_batch(request._replace(key=key, episode_indices=indices))
        returns += rollouts.batch.total_rewards().tolist()
        lengths += rollouts.batch.lengths.tolist()
        infos += rollouts.infos
        truncated_lengths = rollouts.batch.lengths[~rollouts.batch.terminated]
        has_reached_horizon |= sampler.task.horizon in truncated_lengths
    success_rate = compute_success_rate(infos)
    return {
        "return_mean": float(np.mean(returns)),
        "return_std": float(np.std(returns)),
        "return_min": min(returns),
        "return_max": max(returns),
        "length_mean": float(np.mean(lengths)),
        "success_rate": None if math.isnan(success_rate) else success_rate,
        "diverged": count_diverged(infos),
    }, has_reached_horizon


def _select_environment(
    run: Run, env: str | EnvFactory | None, kwargs: dict[str, Any]
) -> tuple[str | EnvFactory, dict[str, Any]]:
    """Return the environment id or factory, and the applicable stored arguments plus `kwargs`.

    `kwargs` overrides the stored `env_kwargs`.
    """
    stored, was_factory = run.config.env_kwargs or {}, "env" in run.record["python_objects"]
    if env is None:
        require_components(["env"] * was_factory, [], "evaluate")
        assert run.config.env is not None
        return run.config.env, stored | kwargs
    if not (isinstance(env, str) or callable(env)):
        raise InputError(f"env must be an id or a function that returns one instance, got {env}")
    if not (callable(env) and was_factory):
        return env, kwargs
    if _is_training_factory(run, env):
        names = stored.keys() - getattr(env, "keywords", {}).keys()
    else:
        names = {p.name for p in get_parameters(env) if p.default is p.empty}
    return env, {name: x for name, x in stored.items() if name in names} | kwargs


def _is_training_factory(run: Run, env: str | EnvFactory | None) -> bool:
    if not (callable(env) and "env" in run.record["python_objects"]):
        return False
    return run.record["environment"].get("factory") in (None, describe_factory(env))


def _get_default_horizon(
    run: Run, env: str | EnvFactory | None, kwargs: dict[str, Any], instance: Env
) -> int | None:
    """Return `run.config.horizon`, or None if `env` or `kwargs` sets a different time limit."""
    limits = get_time_limits(instance)
    if env is None:
        stored_limit = (run.config.env_kwargs or {}).get("max_episode_steps")
        is_unchanged = kwargs.get("max_episode_steps") == stored_limit
    else:
        stored_limits = run.record["environment"].get("own_time_limits", limits)
        is_unchanged = _is_training_factory(run, env) and limits == stored_limits
    return run.config.horizon if is_unchanged or not limits else None
