"""Environments with action masks. An invalid action raises an exception."""

from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

JOB_COUNT = 12


class MethodMask(gym.Env):
    """Each of 12 jobs is selected once, for a return of 12. `action_masks()` marks pending jobs."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 10}
    observation_space = Box(0, 1, (JOB_COUNT,), np.float64)
    action_space = Discrete(JOB_COUNT)

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def action_masks(self):
        return self.is_pending

    def get_observation_with_info(self):
        return self.is_pending.astype(float), {}

    def reset(self, *, seed=None, options=None):
        self.is_pending = np.ones(JOB_COUNT, bool)
        return self.get_observation_with_info()

    def step(self, action):
        if not self.is_pending[action]:
            raise ValueError(f"action {action} is masked")
        self.is_pending[action] = False
        obs, info = self.get_observation_with_info()
        return obs, 1.0, not self.is_pending.any(), False, info

    def render(self):
        return np.full((8, 8, 3), 20 * self.is_pending.sum(), np.uint8)


class InfoMask(MethodMask):
    action_masks = None

    def get_observation_with_info(self):
        return self.is_pending.astype(float), {"action_mask": self.is_pending}


class ObservationMask(MethodMask):
    observation_space = Dict(pending_count=Discrete(13), action_mask=MultiBinary(JOB_COUNT))
    action_masks = None

    def get_observation_with_info(self):
        mask = self.is_pending.astype(np.int8)
        return {"pending_count": int(mask.sum()), "action_mask": mask}, {}


class RandomMask(gym.Env):
    """Each step has a new mask for each action dimension. The reward is the sum of the action.

    `format_mask` converts the list of those masks to the result of `action_masks()`.
    """

    observation_space = Box(-1, 1, (1,), np.float64)

    def __init__(self, action_space, format_mask=np.concatenate):
        self.action_space, self.format_mask = action_space, format_mask
        if isinstance(action_space, MultiBinary):
            self.counts, self.start = [2] * np.prod(action_space.shape), 0
        else:
            counts = action_space.n if isinstance(action_space, Discrete) else action_space.nvec
            self.counts, self.start = np.ravel(counts), action_space.start

    def action_masks(self):
        return self.format_mask(self.masks)

    def sample_masks(self):
        rng = self.np_random
        self.masks = [rng.permutation(n) <= rng.integers(n) for n in self.counts]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sample_masks()
        return np.zeros(1), {}

    def step(self, action):
        assert self.action_space.contains(action)
        if not all(mask[i] for mask, i in zip(self.masks, np.ravel(action - self.start))):
            raise ValueError(f"action {action} is masked")
        self.sample_masks()
        return np.zeros(1), float(np.sum(action)), False, False, {}


for env_class in (MethodMask, InfoMask, ObservationMask):
    gym.register(f"{env_class.__name__}-v0", env_class)
