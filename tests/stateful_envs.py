"""Environments with state or side effects that persist across episodes."""

import math
import os
from pathlib import Path
from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box


class FixedLength(gym.Env):
    """Terminates after `length` steps, with no TimeLimit. Subclasses define the reward."""

    observation_space = action_space = Box(-1, 1, (1,), np.float64)
    length = 10

    def compute_reward(self):
        return 0.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_index = 0
        return self.np_random.uniform(-1, 1, 1), {}

    def step(self, action):
        self.step_index += 1
        obs = self.np_random.uniform(-1, 1, 1)
        return obs, self.compute_reward(), self.step_index == self.length, False, {}


class LifecycleLogger(FixedLength):
    """Appends each construction and `close`, with the process id, to lifecycle.log."""

    def __init__(self):
        self.log_event("open")

    def close(self):
        self.log_event("close")

    def log_event(self, name):
        with Path("lifecycle.log").open("a") as file:
            print(name, os.getpid(), file=file)


class Curriculum(FixedLength):
    """The reward is `base_reward`, plus 1 once this instance has exceeded `stage_steps` steps."""

    base_reward = 0.0

    def __init__(self, stage_steps=math.inf):
        self.stage_steps, self.total_step_count = stage_steps, 0

    def compute_reward(self):
        self.total_step_count += 1
        return self.base_reward + (self.total_step_count > self.stage_steps)


class EpisodeLogger(FixedLength):
    """Writes a file for each episode, numbered by a counter of this instance."""

    written_paths: ClassVar = []
    episode_count = 0

    def reset(self, *, seed=None, options=None):
        self.episode_count += 1
        self.written_paths.append(Path(f"episode_{self.episode_count}.csv"))
        self.written_paths[-1].touch()
        return super().reset(seed=seed)


class SharedEpisodeId(FixedLength):
    """The return is 1, unless another instance is reset during the episode."""

    length = 50

    def reset(self, *, seed=None, options=None):
        self.episode_id = SharedEpisodeId.active_id = object()
        return super().reset(seed=seed)

    def compute_reward(self):
        return float(self.step_index == self.length and self.episode_id is self.active_id)


class CyclicDataset(FixedLength):
    """Each reset selects the next of `record_count` records, regardless of the seed."""

    def __init__(self, record_count=365, length=10):
        self.record_count, self.length, self.record_index = record_count, length, 0

    def reset(self, *, seed=None, options=None):
        self.record_index = (self.record_index + 1) % self.record_count
        return super().reset(seed=seed)

    def compute_reward(self):
        return float(self.record_index * (self.step_index == self.length))


for env_class in (LifecycleLogger, SharedEpisodeId, CyclicDataset):
    gym.register(f"{env_class.__name__}-v0", env_class)
