"""Print a hash of the results of short runs, to verify that a refactoring is bit-identical.

    python benchmarks/checkpoint_hashes.py > before.txt     # then refactor
    python benchmarks/checkpoint_hashes.py | diff before.txt -

Hashes are comparable only on one CPU type with one set of packages.
"""

import hashlib
import itertools
from tempfile import TemporaryDirectory

import gymnasium as gym
import numpy as np

from kfold_np import Config, train

ARRAY_PREFIXES = ("theta", "obs_", "baseline.", "steps")
LOG_COLUMNS = ("return_mean", "kl", "explained_variance", "explained_variance_train")


class MatchObservation(gym.Env):
    """A one-step task with a reward of 1 for each action component equal to the observation's."""

    def __init__(self, binary):
        space = gym.spaces.MultiBinary(3) if binary else gym.spaces.MultiDiscrete([2, 3, 4])
        self.observation_space = self.action_space = space

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.observation = self.observation_space.sample()
        return self.observation, {}

    def step(self, action):
        return self.observation, float(np.sum(action == self.observation)), True, False, {}


def list_cases():
    """List a case for each rule, method, baseline, action space and option of the update."""
    rules, methods = ("trpo", "tnpg", "vpg", "ppo"), ("parameters", "gradients")
    for env, algo, method in itertools.product(("CartPole-v1", "Hopper-v4"), rules, methods):
        yield {"env": env, "algo": algo, "method": method}
    for baseline in ("linear", "constant", "none", "sklearn.tree:DecisionTreeRegressor"):
        yield {"env": "Pendulum-v1", "baseline": baseline}
    for binary in (False, True):
        yield {"env": "MatchObservation-v0", "env_kwargs": {"binary": binary}}
    for options in (
        {"K": 1},
        {"K": 1, "same_batch": True},
        {"K": 3, "match_kl": True, "dtype": "float64"},
        {"whiten": True, "discount_weighting": True},
        {"algo": "vpg", "vpg_lr": 1e-4},
        {"preset": "tuned", "batch_size": 2500},
        {"preset": "poster-tnpg", "batch_size": 2500},
        {"batch_size": 5000, "anneal_steps": 10_000, "workers": 2},
        {"advantages": "kfold_np.audit.published:rloo"},
    ):
        yield {"env": "Hopper-v5", **options}
    for env in ("Ant-v5", "Humanoid-v5", "FrozenLake-v1"):
        yield {"env": env, "horizon": 50}


def hash_run(settings):
    with TemporaryDirectory() as directory:
        run = train(
            Config(**{"iterations": 3, "batch_size": 400, "workers": 1} | settings, out=directory)
        )
        with np.load(run.path / "checkpoint.npz") as archive:
            arrays = [archive[name] for name in sorted(archive) if name.startswith(ARRAY_PREFIXES)]
        arrays += [run.progress[column] for column in LOG_COLUMNS]
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]


if __name__ == "__main__":
    gym.register("MatchObservation-v0", MatchObservation, max_episode_steps=10)
    for case in list_cases():
        print(hash_run(case), case)
