"""`Task`: the properties of an environment that sampling and training require."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from kfold_np.envs.checks import EnvChecker
from kfold_np.envs.factory import (
    Env,
    EnvFactory,
    close_envs,
    iterate_wrappers,
    load_env_spec,
    make_env,
    make_registered_env,
)
from kfold_np.envs.mujoco.runtime import get_mujoco_data
from kfold_np.envs.provenance import is_unmodified_gymnasium_env
from kfold_np.envs.spaces import Spaces
from kfold_np.envs.time_limits import (
    compute_horizon,
    get_step_ratios,
    get_time_limits,
    set_time_limits,
)
from kfold_np.errors import InputError
from kfold_np.numerics import Array


@dataclass(frozen=True, kw_only=True)
class Task:
    name: str  # The id with its version, or the class name for a factory without an id.
    factory: Any
    is_registered: bool  # Whether the environment was specified by a Gymnasium id.
    # Whether the environment is unmodified Gymnasium code, whose instances are independent.
    is_builtin: bool
    spaces: Spaces
    dt: float | None  # Seconds per step, if the environment has this attribute.
    horizon: int | None  # The maximum agent steps per episode, if there is a time limit.
    # The step at which the sampler truncates an episode, if `horizon` was specified.
    truncation_step: int | None
    own_time_limits: Sequence[float]  # The limit of each TimeLimit wrapper, as constructed.
    time_limits: Sequence[float]  # `own_time_limits` after the `horizon` setting is applied.
    is_reproducible: bool  # Whether the reset seed and the actions determine an episode.
    has_action_masks: bool
    reference_trace: Array  # The concatenated traces of the `ReferenceEpisode`s.
    render_modes: list[str]
    normalizing_wrappers: tuple[str, ...]  # The names of wrappers that keep running statistics.

    def make_instance(self, **kwargs: Any) -> Env:
        env = make_env(partial(self.factory, **kwargs))
        set_time_limits(env, self.time_limits)
        return env


@contextmanager
def open_instances(source: str | EnvFactory, env_kwargs: dict[str, Any]) -> Iterator[list[Env]]:
    """Yield a list with one environment instance, and close all its instances on context exit."""
    if isinstance(source, str):
        envs = [make_env(partial(make_registered_env, source, env_kwargs), repr(source))]
    else:
        envs = [make_env(partial(source, **env_kwargs))]
    try:
        yield envs
    finally:
        close_envs(envs)


def create_task(
    source: str | EnvFactory,
    env_kwargs: dict[str, Any],
    env: Env,
    horizon: int | None = None,
    use_action_masks: bool = True,
) -> Task:
    """Validate `env`, an instance of `source`, and apply `horizon` to its time limits."""
    spaces, spec = Spaces(env.observation_space, env.action_space), env.unwrapped.spec
    _check_action_bounds(spaces, env)
    name, is_builtin = spec.id if spec else type(env.unwrapped).__name__, False
    if isinstance(source, str):
        name = "".join(source.rpartition(":")[:2]) + name
        loaded_spec = load_env_spec(name)
        factory = partial(make_registered_env, loaded_spec, env_kwargs)
        is_builtin = env.render_mode != "human" and is_unmodified_gymnasium_env(
            env, loaded_spec.entry_point
        )
    else:
        factory = partial(source, **env_kwargs)

    limits = own_limits = get_time_limits(env)
    if horizon or not limits:
        horizon = horizon or (spec.max_episode_steps if spec else None)
        # A limit of 1 would end a frame skip after one step, so `get_step_ratios` would miss it.
        set_time_limits(env, limits := [max(horizon or math.inf, 2)] * len(limits))
    checker = EnvChecker(env, spaces, horizon, use_action_masks)
    episodes = checker.record_episodes()
    step_ratios = get_step_ratios(env, len(episodes[-1].trace) - 1)
    # Disable each TimeLimit inside a frame-skip wrapper, because it would truncate too early.
    if horizon:
        initial_limits, limits = limits, [horizon if x == 1 else math.inf for x in step_ratios]
        if limits != initial_limits:
            set_time_limits(env, limits)
            episodes = checker.record_episodes()

    dt = getattr(env.unwrapped, "dt", None)
    normalizing = (x for x in iterate_wrappers(env) if getattr(x, "update_running_mean", False))
    return Task(
        name=name,
        factory=factory,
        is_registered=isinstance(source, str),
        is_builtin=is_builtin,
        spaces=spaces,
        dt=float(dt) if isinstance(dt, Real) and float(dt) > 0 else None,
        horizon=horizon or compute_horizon(limits, step_ratios),
        truncation_step=horizon,
        own_time_limits=own_limits,
        time_limits=limits,
        is_reproducible=not (spec and spec.nondeterministic) and checker.can_reproduce(episodes),
        has_action_masks=any(episode.has_action_mask for episode in episodes),
        reference_trace=np.concatenate([episode.trace for episode in episodes]),
        render_modes=list(env.metadata.get("render_modes", [])),
        normalizing_wrappers=tuple(type(wrapper).__name__ for wrapper in normalizing),
    )


def _check_action_bounds(spaces: Spaces, env: Env) -> None:
    """Reject a Box with `low == high` in every dimension, or a MuJoCo actuator with bounds [0, 0].

    Gymnasium assigns [0, 0] to an actuator without `ctrlrange`, which disables the actuator.
    """
    if spaces.category_counts is not None:
        return
    is_constant = np.broadcast_to(spaces.low == spaces.high, spaces.output_size)
    is_zero = is_constant & (spaces.low == 0)
    if is_constant.all() or (is_zero.any() and get_mujoco_data(env) is not None):
        raise InputError(
            f"the action space {spaces.action} has low == high in the dimensions "
            f"{np.flatnonzero(is_constant).tolist()}, so those actions are constant: widen the "
            "bounds, or in a MuJoCo model give each actuator a ctrlrange"
        )
