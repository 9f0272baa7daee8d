"""Trading one asset whose price has a weak, observable drift."""

from typing import Any

import gymnasium as gym
import numpy as np

from kfold_np.numerics import Array

MEAN_DRIFT, SIGNAL_WEIGHT, TRANSACTION_COST = 0.02, 0.1, 0.05


class MarketEnv(gym.Env[Array, Array]):
    """The observation is a signal x and the position. The action is the new position, in [0, 1].

    The price changes by 0.02 + 0.1 x + ε, and x ← 0.9 x + 0.436 ε′, where ε, ε′ ~ N(0, 1).
    """

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gym.spaces.Box(0, 1, (1,), np.float64)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, Any]:
        super().reset(seed=seed)
        self.signal, self.position = self.np_random.normal(), 0.0
        return np.array([self.signal, self.position]), {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, Any]:
        trade, self.position = float(action[0]) - self.position, float(action[0])
        price_change = self.np_random.normal(MEAN_DRIFT + SIGNAL_WEIGHT * self.signal)
        self.signal = self.np_random.normal(0.9 * self.signal, 0.436)
        profit = self.position * price_change - TRANSACTION_COST * abs(trade)
        return np.array([self.signal, self.position]), profit, False, False, {}

    @staticmethod
    def compute_heuristic_action(obs: Array) -> Array:
        """Buy above an upper signal threshold and sell below a lower one (from a grid search)."""
        signal, position = obs
        return np.array([1.0 if signal > 0.2 else 0.0 if signal < -0.4 else position])
