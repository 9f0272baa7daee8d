"""Tasks for shared_seeds.py and speed.py, on which no setting was tuned."""

import math
from time import process_time

import gymnasium as gym
import numpy as np


class BatteryEnv(gym.Env):
    """Charge and discharge a battery to meet a random demand at random electricity prices."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (1,), np.float64)
    CAPACITY, EFFICIENCY = 6.0, 0.9

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.charge, self.log_price, self.demand = 0.0, self.np_random.normal(0, 0.4), 2.0
        return np.array([self.charge, self.log_price, self.demand]), {}

    def step(self, action):
        change = min(max(float(action[0]), -self.charge), self.CAPACITY - self.charge)
        purchase = self.demand + (change / self.EFFICIENCY if change > 0 else change)
        cost = math.exp(self.log_price) * purchase
        self.charge += change
        self.log_price = self.np_random.normal(0.8 * self.log_price, 0.25)
        self.demand = 0.8 * self.demand + self.np_random.exponential(0.4)
        return np.array([self.charge, self.log_price, self.demand]), -cost, False, False, {}

    @staticmethod
    def compute_heuristic_action(obs):
        """Charge at a low price, and discharge at a high one."""
        return np.array([1.0 if obs[1] < -0.15 else -1.0 if obs[1] > 0.15 else 0.0])


class DiscreteBatteryEnv(BatteryEnv):
    """Discharge, hold or charge."""

    action_space = gym.spaces.Discrete(3)

    def step(self, action):
        return super().step([action - 1])


class SlowBatteryEnv(BatteryEnv):
    """Each step uses 1 ms of CPU time."""

    def step(self, action):
        deadline = process_time() + 1e-3
        while process_time() < deadline:
            pass
        return super().step(action)


class RandomGoalEnv(gym.Env):
    """Move a point to a goal that depends on the seed. With long episodes, a batch has one seed."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (4,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (2,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.goal = np.zeros(2), self.np_random.uniform(-3, 3, 2)
        return np.concatenate([self.position, self.goal]), {}

    def step(self, action):
        self.position = 0.98 * self.position + 0.1 * action
        distance = math.dist(self.position, self.goal)
        return np.concatenate([self.position, self.goal]), -distance, False, False, {}


gym.register("Battery-v0", BatteryEnv, max_episode_steps=168)
gym.register("DiscreteBattery-v0", DiscreteBatteryEnv, max_episode_steps=168)
gym.register("SlowBattery-v0", SlowBatteryEnv, max_episode_steps=168)
gym.register("RandomGoal-v0", RandomGoalEnv, max_episode_steps=2500)
