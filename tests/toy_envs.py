"""Minimal user-defined environments."""

import os
import sys
from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box


class Toy(gym.Env):
    """Random observations, reward −|a|² and a fixed length. `step` asserts a valid action."""

    def __init__(self, length=2, observation=None, action=None, fault=None, fault_after=0):
        self.observation_space = observation if observation is not None else Box(-1, 1, (2,))
        self.action_space = action if action is not None else Box(-np.inf, np.inf, (1,))
        self.length, self.fault, self.steps_until_fault = length, fault, fault_after

    def sample_observation(self):
        return self.observation_space.sample()

    def compute_reward(self, action):
        return -float(np.sum(np.square(action)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.t = 0
        return self.sample_observation(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        assert self.t < self.length, "stepped after the end"
        self.t, self.steps_until_fault = self.t + 1, self.steps_until_fault - 1
        obs, reward = self.sample_observation(), self.compute_reward(action)
        match self.fault if self.steps_until_fault < 0 else None:
            case "observation":
                obs = obs * np.nan
            case "reward":
                reward = np.inf
            case "raise":
                raise KeyError("simulated failure")
            case "exit":
                os._exit(7)
            case "sys.exit":
                sys.exit(0)
            case "print":
                print("chatter")
        return obs, reward, self.t == self.length, False, {}


class Renderable(Toy):
    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(self, render_mode=None):
        super().__init__(length=4)
        self.render_mode = render_mode

    def render(self):
        return np.full((8, 8, 3), 50 * self.t, np.uint8)


class LinearQuadratic(gym.Env):
    """s′ = s + a from s ~ N(0, 1), with the reward −s² − (a − 1)²."""

    observation_space = Box(-np.inf, np.inf, (1,), np.float64)
    action_space = Box(-np.inf, np.inf, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.s = self.np_random.normal(size=1)
        return self.s, {}

    def step(self, a):
        reward = -(self.s[0] ** 2) - (a[0] - 1) ** 2
        self.s = self.s + a
        return self.s, reward, False, False, {}


gym.register("Toy-v0", Toy, max_episode_steps=50)
gym.register("Renderable-v0", "toy_envs:Renderable", max_episode_steps=50)
