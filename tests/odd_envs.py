"""Environments that each violate one common assumption."""

from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from gymnasium.wrappers import MaxAndSkipObservation, NormalizeObservation, NormalizeReward


class Point(gym.Env):
    """The goal is position 0. `file` is the path of a text file that contains `reward_scale`."""

    observation_space, action_space = Box(-np.inf, np.inf, (1,), np.float64), Box(-0.5, 0.5, (1,))

    def __init__(self, obs_scale=1.0, reward_scale=1.0, file=None):
        self.obs_scale = obs_scale
        self.reward_scale = float(Path(file).read_text()) if file else reward_scale

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-2, 2)
        return np.array([self.obs_scale * self.x]), {}

    def step(self, action):
        self.x += float(action[0])
        reward = -self.reward_scale * abs(self.x)
        return np.array([self.obs_scale * self.x]), reward, False, False, {}


class SharedState(CartPoleEnv):
    """The physical state is shared by all instances in a process."""

    shared = None
    state = property(lambda _: SharedState.shared, lambda _, x: setattr(SharedState, "shared", x))


class SingleLicense(CartPoleEnv):
    free_license_count = 1

    def __init__(self):
        if type(self).free_license_count == 0:
            raise OSError("no license is free")
        type(self).free_license_count -= 1
        super().__init__()

    def close(self):
        type(self).free_license_count += 1


class FileLocked(CartPoleEnv):
    def __init__(self):
        Path("simulator.lock").touch(exist_ok=False)
        super().__init__()

    def close(self):
        Path("simulator.lock").unlink()


class FileBackedState(Point):
    """The position is stored in a file, which all processes share."""

    x = property(
        lambda _: float(Path("x.txt").read_text()), lambda _, x: Path("x.txt").write_text(repr(x))
    )


class GlobalRandom(Point):
    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)  # noqa: NPY002
        return super().reset(seed=seed)

    def step(self, action):
        return super().step(action + np.random.normal(0, 0.1))  # noqa: NPY002


class DriftingReward(Point):
    def reset(self, *, seed=None, options=None):
        self.reward_scale *= 1.01
        return super().reset(seed=seed)


class Unseeded(Point):
    def reset(self, *, seed=None, options=None):
        return super().reset()


class BimodalLength(gym.Env):
    """An episode lasts until the time limit with probability `p`, and one step otherwise."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def __init__(self, p):
        self.p = p

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.is_short = self.np_random.random() > self.p
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), 1.0, self.is_short, False, {}


class ActionMatching(gym.Env):
    """The reward is the number of indices at which the action equals the observation."""

    def __init__(self, binary=False):
        space = MultiBinary(3) if binary else MultiDiscrete([2, 3, 4], start=[0, -1, 5])
        self.observation_space = self.action_space = space

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.target = self.observation_space.sample()
        return self.target, {}

    def step(self, action):
        return self.target, np.sum(action == self.target), True, False, {}


def make_frame_skipping_env():
    return MaxAndSkipObservation(gym.make("Pendulum-v1"), 4)


for env_class in (SharedState, SingleLicense, FileLocked):
    gym.register(f"{env_class.__name__}-v0", env_class, max_episode_steps=500)
for env_class in (Point, FileBackedState, GlobalRandom, DriftingReward, Unseeded, ActionMatching):
    gym.register(f"{env_class.__name__}-v0", env_class, max_episode_steps=10)
gym.register("NormalizeObservation-v0", lambda: NormalizeObservation(gym.make("CartPole-v1")))
gym.register("NormalizeReward-v0", lambda: NormalizeReward(gym.make("CartPole-v1")))
gym.register("InnerLimit-v0", make_frame_skipping_env)
gym.register("TwoLimits-v0", make_frame_skipping_env, max_episode_steps=50)
