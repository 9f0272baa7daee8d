"""Batches with periodic states, or with advantages that are only rounding errors."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box
from helpers import train_small_run

pytestmark = pytest.mark.usefixtures("no_figures")


class PeriodicTargets(gym.Env):
    """The observation is the one-hot step index t, and the reward is −(a − (−1)ᵗ/2)²."""

    action_space = Box(-1, 1, (1,), np.float64)

    def __init__(self, period):
        self.observation_space, self.period = Box(0, 1, (period,), np.float64), period

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.eye(self.period)[0], {}

    def step(self, action):
        reward = -((action[0] - (-1) ** self.t / 2) ** 2)
        self.t += 1
        return np.eye(self.period)[self.t % self.period], reward, self.t == self.period, False, {}


@pytest.mark.slow
@pytest.mark.parametrize("period", [2, 4])
def test_fisher_subsample_does_not_alias_with_period(period):
    settings = {"horizon": period, "batch_size": 2000, "iterations": 15, "num_envs": 32}
    run = train_small_run(partial(PeriodicTargets, period), **settings)
    assert run.progress["return_mean"][-1] / period > -0.01


@pytest.mark.slow
def test_step_is_skipped_when_baseline_interpolates_batch():
    """The decision tree interpolates the returns, so the advantages are rounding errors."""
    baseline = "sklearn.tree:DecisionTreeRegressor"
    settings = {"K": 1, "same_batch": True, "baseline": baseline, "batch_size": 5000}
    progress = train_small_run("CartPole-v1", **settings).progress
    assert progress["kl"].tolist() == [0, 0]
    assert progress["note"].tolist() == ["zero gradient"] * 2
