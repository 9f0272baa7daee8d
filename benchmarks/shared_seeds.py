"""Measure the effect of `shared_seeds` on the return, on input-driven tasks and control tasks.

    python benchmarks/shared_seeds.py input-driven > benchmarks/results/shared_seeds.csv
    python benchmarks/shared_seeds.py controls > benchmarks/results/shared_seeds_controls.csv

Each row is the deterministic policy's mean return on fixed test episodes, after at most `steps`.
"""

import csv
import sys
from tempfile import TemporaryDirectory
from time import process_time

import gymnasium as gym
import numpy as np

from kfold_np import Config, resume, train
from kfold_np.core.returns import returns_to_go
from kfold_np.core.shared_seeds import get_cell_labels

INPUT_DRIVEN_ENVS = [
    *(f"kfold_np:{name}-v0" for name in ("Inventory", "LoadBalance", "Market")),
    "extra_tasks:Battery-v0",
]
CONTROL_ENVS = [
    *("CartPole-v1", "Acrobot-v1", "Pendulum-v1", "MountainCarContinuous-v0", "FrozenLake-v1"),
    "extra_tasks:RandomGoal-v0",
]
SEEDS = range(10)
STEP_COUNTS = [50_000, 100_000, 200_000]
LAST_BATCH_MARGIN = 5_600  # A run exceeds its budget by up to one batch.
# For each condition: its settings, and the step counts at which it is evaluated.
CONDITIONS = {
    "shared seeds": ({}, STEP_COUNTS),
    "no shared seeds": ({"shared_seeds": False}, [*STEP_COUNTS, 500_000, 1_000_000]),
    "K=1 center": ({"K": 1, "center": True}, STEP_COUNTS),
    "group mean": (
        {"shared_seeds": True, "advantages": "shared_seeds:subtract_group_mean"},
        STEP_COUNTS,
    ),
}
COLUMNS = ["env", "condition", "seed", "steps", "actual_steps", "cpu_seconds", "return"]


def subtract_group_mean(batch, *, gamma):
    """Gₜ minus its mean over the episodes of the same group, with no value function."""
    G = returns_to_go(batch.rewards, batch.lengths, gamma)
    _, cell_index, counts = np.unique(
        get_cell_labels(batch), return_inverse=True, return_counts=True
    )
    return G - (np.bincount(cell_index, G) / counts)[cell_index]


def evaluate_policy(env_id, select_actions, episode_count=200):
    """Return the mean return over `episode_count` episodes, with consecutive seeds from 0.

    `select_actions` maps a list of observations to their actions.
    """
    envs = [gym.make(env_id, disable_env_checker=True) for _ in range(episode_count)]
    active = {env: env.reset(seed=seed)[0] for seed, env in enumerate(envs)}
    total_reward = 0.0
    while active:
        for env, action in zip(list(active), select_actions(list(active.values()))):
            active[env], reward, terminated, truncated, _ = env.step(action)
            total_reward += reward
            if terminated or truncated:
                del active[env]
    return total_reward / episode_count


def evaluate_run(run, episode_count):
    def select_actions(observations):
        if np.ndim(observations[0]):
            return run.policy(np.array(observations))
        return map(run.policy, observations)

    return evaluate_policy(run.config.env, select_actions, episode_count)


def measure_run(env_id, condition, seed, step_counts, episode_count=200):
    """Yield a row after each of `step_counts`. CPU seconds exclude the evaluations."""
    settings = CONDITIONS[condition][0] | {
        "env": env_id,
        "seed": seed,
        "workers": 1,
        "num_envs": 32,
    }
    with TemporaryDirectory() as directory:
        run, cpu_seconds = None, 0
        for step_count in step_counts:
            start_time, budget = process_time(), step_count - LAST_BATCH_MARGIN
            if run is None:
                run = train(Config(**settings, steps=budget, out=directory))
            else:
                run = resume(directory, steps=budget, workers=1)
            cpu_seconds += process_time() - start_time
            counts = step_count, run.checkpoint.step_count, round(cpu_seconds, 2)
            yield env_id, condition, seed, *counts, round(evaluate_run(run, episode_count), 3)


def measure_heuristic(env_id):
    compute_action = gym.make(env_id).unwrapped.compute_heuristic_action
    mean_return = evaluate_policy(env_id, lambda observations: map(compute_action, observations))
    return env_id, "heuristic", 0, 0, 0, 0, round(mean_return, 3)


def measure_input_driven():
    yield from map(measure_heuristic, INPUT_DRIVEN_ENVS)
    for seed in SEEDS:
        for env_id in INPUT_DRIVEN_ENVS:
            for condition, (_, step_counts) in CONDITIONS.items():
                yield from measure_run(env_id, condition, seed, step_counts)


def measure_controls():
    """Measure the control tasks. FrozenLake has 20 additional seeds: 10 were inconclusive."""
    for seed in range(30):
        for env_id in CONTROL_ENVS if seed in SEEDS else ["FrozenLake-v1"]:
            episode_count = 200 if env_id == "FrozenLake-v1" else 20
            for condition in ("shared seeds", "no shared seeds"):
                yield from measure_run(env_id, condition, seed, [100_000], episode_count)


if __name__ == "__main__":
    sys.modules["matplotlib"] = None  # Skip curves.png, which would count in the CPU time.
    sys.stdout.reconfigure(line_buffering=True)
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(COLUMNS)
    writer.writerows(
        {"input-driven": measure_input_driven, "controls": measure_controls}[sys.argv[1]]()
    )
