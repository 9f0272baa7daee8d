"""The interface between the rollout loop and an environment, and its Gymnasium implementation."""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np

from kfold_np.envs.action_masks import MaskReader, make_mask_reader, parse_action_mask
from kfold_np.envs.factory import Env
from kfold_np.envs.mujoco.runtime import clear_divergence, get_mujoco_data, has_diverged
from kfold_np.envs.task import Task
from kfold_np.errors import InputError
from kfold_np.numerics import Array

# For m slots: the observations (m, d), the m rewards, and for each row whose episode has ended,
# whether it terminated (True) or was truncated (False).
type StepResult = tuple[Array, list[float], dict[int, bool]]


class EpisodeInfo(NamedTuple):
    has_diverged: bool  # Whether MuJoCo reset an unstable simulation during the episode.
    success: float = math.nan  # 0 or 1, or NaN if the environment does not report success.


def count_diverged(infos: list[EpisodeInfo]) -> int:
    return sum(info.has_diverged for info in infos)


def compute_success_rate(infos: list[EpisodeInfo]) -> float:
    """Return the mean `success` of `infos`, counting NaN as 0, or NaN if every value is NaN."""
    successes = np.array([info.success for info in infos])
    return math.nan if np.isnan(successes).all() else float(np.mean(successes == 1))


class Backend(Protocol):
    """Runs several episodes concurrently, each in a numbered slot."""

    def allocate_slots(self, requested_count: int) -> int:
        """Allocate up to `requested_count` slots, and return the allocated count."""

    def reset(self, slot: int, seed: int) -> Array:
        """Start an episode, and return its first flat observation, (d,)."""

    def step(self, slots: list[int], actions: Array) -> StepResult: ...

    def get_action_masks(self, slots: list[int]) -> Array | None:
        """Return the valid actions (m, logits), or None if no slot has a mask."""

    def get_episode_info(self, slot: int) -> EpisodeInfo:
        """Return the `EpisodeInfo` of the most recently completed episode in `slot`."""

    def compute_deferred_costs(self, actions: Array) -> Array | float:
        """Return the costs that `step` omitted from its rewards, for all n sampled actions."""


class GymnasiumBackend:
    """One environment instance per slot. The caller must close `envs`, which grows on demand."""

    def __init__(self, task: Task, envs: list[Env], capacity: int) -> None:
        self.task, self.envs, self.capacity = task, envs, capacity
        self.mask_readers: dict[int, MaskReader] = {}
        self.latest: dict[int, tuple[Any, Any]] = {}  # Each slot's raw observation and info.

    def allocate_slots(self, requested_count: int) -> int:
        slot_count = min(requested_count, self.capacity)
        while len(self.envs) < slot_count:
            env = self.task.make_instance()
            if any(env.unwrapped is other.unwrapped for other in self.envs):
                raise InputError(
                    "with --num-envs, the factory must return a new environment at each call"
                )
            self.envs.append(env)
        return slot_count

    def reset(self, slot: int, seed: int) -> Array:
        env = self.envs[slot]
        obs, _ = self.latest[slot] = env.reset(seed=seed)
        self.mask_readers[slot] = make_mask_reader(env)
        if (data := get_mujoco_data(env)) is not None:
            clear_divergence(data)
        return self.task.spaces.flatten_observation(obs)

    def step(self, slots: list[int], actions: Array) -> StepResult:
        spaces, rewards, endings = self.task.spaces, [], {}
        obs = np.empty((len(slots), spaces.obs_size))
        for row, slot in enumerate(slots):
            action = spaces.get_action(actions, row)
            raw_obs, reward, terminated, truncated, info = self.envs[slot].step(action)
            # Copies the observation, because the environment may reuse its buffer.
            obs[row] = spaces.flatten_observation(raw_obs)
            self.latest[slot] = raw_obs, info
            rewards.append(
                reward if isinstance(reward, float) else np.asarray(reward, float).item()
            )
            if terminated or truncated:
                endings[row] = bool(terminated)
        # End the episode, because a non-finite observation would produce a NaN action.
        if b"\0" in np.isfinite(obs).tobytes():  # Faster than `all` on a small array.
            endings |= dict.fromkeys(np.flatnonzero(~np.isfinite(obs).all(1)).tolist(), True)
        return obs, rewards, endings

    def get_action_masks(self, slots: list[int]) -> Array | None:
        counts = self.task.spaces.category_counts
        assert counts is not None
        masks = [self.mask_readers[slot](*self.latest[slot]) for slot in slots]
        for mask in masks:
            if mask is not None:
                return np.array([parse_action_mask(mask, counts) for mask in masks])
        return None

    def get_episode_info(self, slot: int) -> EpisodeInfo:
        data, info = get_mujoco_data(self.envs[slot]), self.latest[slot][1]
        return EpisodeInfo(data is not None and has_diverged(data), _read_success(info))

    def compute_deferred_costs(self, actions: Array) -> float:
        return 0.0


def _read_success(info: Any) -> float:
    """Return 0 or 1 from `info`'s key `is_success` or `success`; NaN if neither is numeric."""
    value = info.get("is_success", info.get("success")) if isinstance(info, dict) else None
    if not isinstance(value, float | int | np.number | np.bool_ | np.ndarray):
        return math.nan
    return float(np.all(value))
