"""Reading and overriding `TimeLimit` wrappers, for which Gymnasium has only private attributes.

A horizon counts agent steps. A TimeLimit inside a frame-skip wrapper counts simulator steps.
"""

import math
from collections.abc import Sequence
from typing import Any

from gymnasium.wrappers import TimeLimit

from kfold_np.envs.factory import Env, iterate_wrappers


def get_time_limits(env: Env) -> list[float]:
    """Return the limit of each TimeLimit wrapper, outermost first."""
    return [wrapper._max_episode_steps for wrapper in _find_wrappers(env)]


def set_time_limits(env: Env, limits: Sequence[float]) -> None:
    for wrapper, limit in zip(_find_wrappers(env), limits):
        wrapper._max_episode_steps = limit


def get_step_ratios(env: Env, episode_length: int) -> list[float]:
    """Return each wrapper's steps per agent step in the last episode: 4 for frame skip 4."""
    return [max(wrapper._elapsed_steps or 0, 1) / episode_length for wrapper in _find_wrappers(env)]


def compute_horizon(limits: Sequence[float], step_ratios: Sequence[float]) -> int | None:
    """Return the maximum agent steps that `limits` allow, or None if there is no limit."""
    pairs = zip(limits, step_ratios)
    return min(
        (math.ceil(limit / ratio) for limit, ratio in pairs if limit < math.inf), default=None
    )


def _find_wrappers(env: Env) -> list[Any]:
    return [wrapper for wrapper in iterate_wrappers(env) if isinstance(wrapper, TimeLimit)]
