"""Print the table of docs/loops.md: the fraction of mean(G²) that `advantages` removes."""

import gymnasium as gym
import numpy as np

from kfold_np import advantages
from kfold_np.numerics import Array
from kfold_np.utils.tables import format_markdown_table

TASKS = ["CartPole-v1", "Pendulum-v1", "Hopper-v5", "HalfCheetah-v5", "FrozenLake-v1"]
BASELINES = ["constant", "linear", "mlp"]
SEEDS, MIN_STEPS, GAMMA = range(3), 4000, 0.99
type Buffer = tuple[Array, ...]  # The arrays (obs, rewards, dones).


def sample_random_episodes(env_id: str, seed: int) -> Buffer:
    """Sample complete episodes with uniform actions. A discrete observation is one-hot encoded."""
    with gym.wrappers.FlattenObservation(gym.make(env_id)) as env:
        env.action_space.seed(seed)
        obs, _ = env.reset(seed=seed)
        steps, done = [], False
        while len(steps) < MIN_STEPS or not done:
            next_obs, reward, terminated, truncated, _ = env.step(env.action_space.sample())
            done = terminated or truncated
            steps.append((obs, reward, done))
            obs = env.reset()[0] if done else next_obs
    return tuple(map(np.array, zip(*steps)))


def compute_reduction(buffer: Buffer, baseline: str) -> float:
    """Return 1 − mean(A²)/mean(G²) for the advantages A of `buffer` with `baseline`."""
    A, G = (advantages(*buffer, gamma=GAMMA, baseline=name) for name in (baseline, "none"))
    return float(1 - np.mean(A**2) / np.mean(G**2))


def main() -> None:
    rows = [["task", "episodes", *BASELINES]]
    for env_id in TASKS:
        buffers = [sample_random_episodes(env_id, seed) for seed in SEEDS]
        episode_count = np.mean([dones.sum() for _, _, dones in buffers])
        reductions = [[compute_reduction(x, baseline) for x in buffers] for baseline in BASELINES]
        rows.append([env_id, f"{episode_count:.0f}", *(f"{np.mean(x):.2f}" for x in reductions)])
    print(format_markdown_table(rows))


if __name__ == "__main__":
    main()
