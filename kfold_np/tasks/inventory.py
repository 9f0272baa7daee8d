"""Inventory control with lost sales, a lead time of two periods and autocorrelated demand."""

import math
from typing import Any

import gymnasium as gym
import numpy as np

from kfold_np.numerics import Array

PRICE, ORDER_COST, HOLDING_COST = 5.0, 2.0, 0.3  # Per unit.
MAX_ORDER, STORAGE_CAPACITY, MEDIAN_DEMAND = 40.0, 100.0, 10.0


class InventoryEnv(gym.Env[Array, Array]):
    """The observation is the stock, the two orders in transit, and the last demand.

    demand = 10 exp(x + 0.3 ε), where x ← 0.9 x + 0.2 ε′ is hidden, and ε, ε′ ~ N(0, 1).
    """

    observation_space = gym.spaces.Box(0, np.inf, (4,), np.float64)
    action_space = gym.spaces.Box(0, MAX_ORDER, (1,), np.float64)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, Any]:
        super().reset(seed=seed)
        self.stock, self.in_transit, self.log_demand_level = 20.0, (10.0, 10.0), 0.0
        return np.array([self.stock, *self.in_transit, MEDIAN_DEMAND]), {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, Any]:
        order, (delivery, next_delivery) = float(action[0]), self.in_transit
        self.in_transit = next_delivery, order
        self.log_demand_level = 0.9 * self.log_demand_level + self.np_random.normal(0, 0.2)
        demand = MEDIAN_DEMAND * math.exp(self.np_random.normal(self.log_demand_level, 0.3))
        sales = min(self.stock + delivery, demand)
        self.stock = min(self.stock + delivery - sales, STORAGE_CAPACITY)
        profit = PRICE * sales - ORDER_COST * order - HOLDING_COST * self.stock
        return np.array([self.stock, *self.in_transit, demand]), profit, False, False, {}

    @staticmethod
    def compute_heuristic_action(obs: Array) -> Array:
        """A base-stock policy whose target increases with the last demand, tuned by grid search."""
        target = 25 + 1.5 * obs[3]
        return np.clip([target - obs[:3].sum()], 0, MAX_ORDER)
