"""Routing jobs with heavy-tailed sizes to four servers of different speeds."""

from typing import Any

import gymnasium as gym
import numpy as np

from kfold_np.numerics import Array

SERVICE_RATES = (0.15, 0.25, 0.35, 0.45)
MEAN_ARRIVAL_INTERVAL = 30.0
MIN_JOB_SIZE, MAX_JOB_SIZE, PARETO_SHAPE = 10.0, 1000.0, 1.5


class LoadBalanceEnv(gym.Env[Array, int]):
    """The observation is each server's remaining work in time units, and the new job's size.

    The reward is −1/100 of the time that all jobs spend in the system until the next arrival.
    """

    observation_space = gym.spaces.Box(0, np.inf, (5,), np.float64)
    action_space = gym.spaces.Discrete(len(SERVICE_RATES))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, Any]:
        super().reset(seed=seed)
        self.backlogs = [0.0] * len(SERVICE_RATES)
        self.remaining_times: list[float] = []  # The time until each job in the system completes.
        return self._receive_job(), {}

    def step(self, action: int) -> tuple[Array, float, bool, bool, Any]:
        self.backlogs[action] += self.job_size / SERVICE_RATES[action]
        self.remaining_times.append(self.backlogs[action])
        interval = self.np_random.exponential(MEAN_ARRIVAL_INTERVAL)
        time_in_system = sum(min(time, interval) for time in self.remaining_times)
        self.remaining_times = [time - interval for time in self.remaining_times if time > interval]
        self.backlogs = [max(backlog - interval, 0.0) for backlog in self.backlogs]
        return self._receive_job(), -time_in_system / 100, False, False, {}

    def _receive_job(self) -> Array:
        self.job_size = min(MIN_JOB_SIZE * (1 + self.np_random.pareto(PARETO_SHAPE)), MAX_JOB_SIZE)
        return np.array([*self.backlogs, self.job_size])

    @staticmethod
    def compute_heuristic_action(obs: Array) -> int:
        """Choose the server that would complete the job first."""
        return int(np.argmin(obs[:-1] + obs[-1] / np.array(SERVICE_RATES)))
