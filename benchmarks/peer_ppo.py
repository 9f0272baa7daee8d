"""Stable-Baselines3's PPO on the tasks of shared_seeds.py. It requires stable-baselines3.

    python benchmarks/peer_ppo.py search > benchmarks/results/ppo_search.csv
    python benchmarks/peer_ppo.py test > benchmarks/results/ppo.csv

`search` runs each candidate on a tuning seed. `test` runs each task's best candidate on test seeds.
"""

import csv
import sys
from pathlib import Path
from time import process_time

import gymnasium as gym
import numpy as np
import torch
from shared_seeds import COLUMNS, INPUT_DRIVEN_ENVS, STEP_COUNTS, evaluate_policy
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

ENV_COUNT, TUNING_SEED, TEST_SEEDS = 16, 100, range(3)
# Each candidate overrides PPO's default hyperparameters. The learning rate decays linearly to 0.
CANDIDATES = {
    "a": {"n_steps": 128, "batch_size": 128, "learning_rate": 3e-4},
    "b": {"n_steps": 256, "batch_size": 512, "learning_rate": 1e-3},
    "c": {"n_steps": 256, "batch_size": 512, "learning_rate": 3e-3, "gae_lambda": 0.8},
    "d": {
        "n_steps": 256,
        "batch_size": 512,
        "learning_rate": 3e-3,
        "gamma": 0.9,
        "gae_lambda": 0.8,
    },
    "e": {"n_steps": 64, "batch_size": 256, "learning_rate": 1e-3, "gamma": 0.95, "n_epochs": 5},
    "f": {
        "n_steps": 64,
        "batch_size": 256,
        "learning_rate": 2e-3,
        "gamma": 0.95,
        "gae_lambda": 0.5,
        "n_epochs": 5,
    },
}


def make_env(env_id):
    env = gym.make(env_id, disable_env_checker=True)
    if isinstance(env.action_space, gym.spaces.Box):
        return gym.wrappers.RescaleAction(env, -1.0, 1.0)
    return env


def measure_run(env_id, candidate, seed, step_counts):
    settings = dict(CANDIDATES[candidate])
    initial_rate, reference_env = settings.pop("learning_rate"), make_env(env_id)
    envs = DummyVecEnv([lambda: make_env(env_id)] * ENV_COUNT)
    envs = VecNormalize(envs, gamma=settings.get("gamma", 0.99))

    def get_learning_rate(_):
        return (
            initial_rate * max(1 - model.num_timesteps / STEP_COUNTS[-1], 0)
            if model
            else initial_rate
        )

    def select_actions(observations):
        actions, _ = model.predict(envs.normalize_obs(np.array(observations)), deterministic=True)
        return map(getattr(reference_env, "action", int), actions)

    model, cpu_seconds = None, 0
    model = PPO(
        "MlpPolicy", envs, get_learning_rate, seed=1000 * (seed + 1), device="cpu", **settings
    )
    for step_count in step_counts:
        start_time = process_time()
        model.learn(step_count - model.num_timesteps, reset_num_timesteps=False)
        cpu_seconds += process_time() - start_time
        counts = step_count, model.num_timesteps, round(cpu_seconds, 2)
        yield (
            env_id,
            f"PPO {candidate}",
            seed,
            *counts,
            round(evaluate_policy(env_id, select_actions), 3),
        )


def run_search():
    for env_id in INPUT_DRIVEN_ENVS:
        for candidate in CANDIDATES:
            yield from measure_run(env_id, candidate, TUNING_SEED, STEP_COUNTS[-1:])


def run_test():
    with (Path(__file__).parent / "results" / "ppo_search.csv").open() as file:
        rows = sorted(csv.DictReader(file), key=lambda row: float(row["return"]))
    best_candidates = {row["env"]: row["condition"].removeprefix("PPO ") for row in rows}
    for seed in TEST_SEEDS:
        for env_id in INPUT_DRIVEN_ENVS:
            yield from measure_run(env_id, best_candidates[env_id], seed, STEP_COUNTS)


if __name__ == "__main__":
    torch.set_num_threads(1)
    sys.stdout.reconfigure(line_buffering=True)
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(COLUMNS)
    writer.writerows({"search": run_search, "test": run_test}[sys.argv[1]]())
