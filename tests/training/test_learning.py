"""Training improves the policy and the baseline."""

from functools import partial

import pytest
from helpers import train_small_run
from toy_envs import Toy

from kfold_np import Config, train
from kfold_np.config.hyperparameters import BUILTIN_RULES

pytestmark = pytest.mark.usefixtures("no_figures")


class LinearReward(Toy):
    """The reward is linear in the observation, so the explained variance can reach 1."""

    obs = None

    def sample_observation(self):
        self.previous_obs, self.obs = self.obs, super().sample_observation()
        return self.obs

    def compute_reward(self, action):
        return 50 + self.previous_obs @ [3, -2]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["parameters", "gradients"])
@pytest.mark.parametrize("algo", BUILTIN_RULES)
def test_cartpole_return_doubles(algo, method):
    config = Config(
        env="CartPole-v1", algo=algo, method=method, batch_size=1000, steps=20_000, workers=1
    )
    returns = train(config).progress["return_mean"]
    assert returns[-3:].mean() > 2 * returns[0]


@pytest.mark.parametrize("algo", BUILTIN_RULES)
@pytest.mark.slow
def test_baseline_is_fitted_under_each_step_rule(algo):
    run = train_small_run(partial(LinearReward, length=1), horizon=1, algo=algo, iterations=8)
    assert run.progress["explained_variance"][-1] > 0.97


def test_log_std_decreases_when_noise_is_penalized():
    run = train_small_run(partial(Toy, length=1), horizon=1, iterations=10, log_std=0)
    assert run.theta[-1] < -0.5


@pytest.mark.slow
@pytest.mark.parametrize("binary", [False, True])
def test_multidimensional_discrete_actions_are_learned(binary):
    settings = {"policy_hidden": 32, "batch_size": 200, "iterations": 25}
    run = train_small_run("odd_envs:ActionMatching-v0", env_kwargs={"binary": binary}, **settings)
    assert run.progress["return_mean"][-1] > 2.7
