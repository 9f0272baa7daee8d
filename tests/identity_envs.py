"""Environments whose rewards depend on an input that is not recorded in their settings."""

from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box


class Offset(gym.Env):
    """The reward is `offset` − a², for 20 steps. The files in `inputs` are not read."""

    observation_space = action_space = Box(-1, 1, (1,), np.float64)
    terminal_reward = 0.0

    def __init__(self, offset=0.0, data_file=None, inputs=None, log_dir=None, log_after=0):
        self.offset = float(Path(data_file).read_text()) if data_file else offset
        self.log_dir, self.log_after, self.episode_count = log_dir, log_after, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.episode_count = 0, self.episode_count + 1
        if self.log_dir and self.episode_count > self.log_after:
            Path(self.log_dir, f"{self.episode_count}.txt").write_text(str(seed))
        return self.np_random.uniform(-1, 1, 1), {}

    def step(self, action):
        self.t += 1
        reward = self.offset - action[0] ** 2 + self.terminal_reward * (self.t == 20)
        return self.np_random.uniform(-1, 1, 1), reward, self.t == 20, False, {}


class IgnoresSeed(Offset):
    def reset(self, *, seed=None, options=None):
        return super().reset()


gym.register("Offset-v0", Offset, max_episode_steps=50)
gym.register("IgnoresSeed-v0", IgnoresSeed, max_episode_steps=50)
gym.register("RandomOffset-v0", lambda: Offset(np.random.default_rng().normal(0, 100)))
