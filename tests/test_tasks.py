import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import ROOT, train_small_run

from kfold_np.tasks import TASK_SPECS

parametrize_tasks = pytest.mark.parametrize("spec", TASK_SPECS.values(), ids=TASK_SPECS)


def compute_mean_return(env, select_action, episode_count=20):
    rewards = []
    for seed in range(episode_count):
        (obs, _), truncated = env.reset(seed=seed), False
        while not truncated:
            obs, reward, _, truncated, _ = env.step(select_action(obs))
            rewards.append(reward)
    return np.sum(rewards) / episode_count


@pytest.mark.filterwarnings("ignore:.*Box")
@parametrize_tasks
def test_task_follows_the_gymnasium_api(spec):
    check_env(gym.make(spec).unwrapped)


@parametrize_tasks
def test_heuristic_outperforms_random_actions(spec):
    env = gym.make(spec)
    env.action_space.seed(0)
    random_return = compute_mean_return(env, lambda obs: env.action_space.sample())
    assert compute_mean_return(env, env.unwrapped.compute_heuristic_action) > random_return


@pytest.mark.slow
def test_gym_make_finds_the_tasks_in_a_new_process():
    code = "import gymnasium; print(gymnasium.make('kfold_np:Market-v0').spec.max_episode_steps)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT).strip() == b"200"


def test_user_environment_with_the_same_id_does_not_override_builtin_task(monkeypatch, no_figures):
    monkeypatch.setitem(gym.registry, "Market-v0", gym.spec("CartPole-v1"))
    assert train_small_run("kfold_np:Market-v0", horizon=5).policy.spaces.obs_size == 2
