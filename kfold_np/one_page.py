"""The whole algorithm on one page. Run it: python -m kfold_np.one_page

run.py computes the same update, and adds options, logging and parallelism.
"""

import gymnasium as gym
import numpy as np

from kfold_np.core.baselines import BaselineState, MLPBaseline
from kfold_np.core.batch import Batch, partition_trajectories
from kfold_np.core.gaussian import GaussianPolicy
from kfold_np.core.normalizer import Normalizer, compensate_mean_shift, compute_trajectory_moments
from kfold_np.core.returns import returns_to_go
from kfold_np.core.steps import take_trpo_step
from kfold_np.core.surrogate import Surrogate
from kfold_np.numerics import Array
from kfold_np.numerics.mlp import MLP

N, K = 20, 4  # The trajectory count per batch, and the fold count.
GAMMA, MAX_KL = 0.995, 0.15  # The discount factor γ, and the KL divergence limit δ.
env = gym.make("InvertedPendulum-v5")  # 4 observations, 1 action, and at most 1,000 steps.
policy = GaussianPolicy(MLP((4, 100, 50, 25, 1), tanh_layer_count=2))
baseline = MLPBaseline(
    time_scale=1000,
    hidden_sizes=(32, 32),
    step_count=10,
    learning_rate=0.02,
    minibatch_size=500,
    retained_fraction=0.5,
    gamma=GAMMA,
)


def collect_batch(
    theta: Array, normalizer: Normalizer, rng: np.random.Generator
) -> tuple[Batch, Array]:
    """Sample N complete trajectories from π_θ. Also return their raw observations, (n, 4)."""
    raw_obs, actions, rewards, lengths = [], [], [], []
    for _ in range(N):
        obs, _ = env.reset(seed=int(rng.integers(2**31)))
        t, terminated, truncated = 0, False, False
        while not (terminated or truncated):
            action = policy.sample_actions(theta, normalizer(obs[np.newaxis]), rng)[0]
            raw_obs.append(obs)
            actions.append(action)  # The score requires the unclipped action.
            obs, reward, terminated, truncated, _ = env.step(action.clip(-3, 3))
            rewards.append(reward)
            t += 1
        lengths.append(t)
    batch = Batch(
        obs=normalizer(np.array(raw_obs)),
        actions=np.array(actions),
        rewards=np.array(rewards),
        lengths=np.array(lengths),
        last_obs=np.zeros((N, 4)),  # Only bootstrapping reads these two fields.
        terminated=np.ones(N, bool),
    )
    return batch, np.array(raw_obs)


def update_policy(
    theta: Array, states: list[BaselineState], batch: Batch, rng: np.random.Generator
) -> Array:
    """The poster's Algorithm 1. states[k] is baseline k, and is replaced by its new fit."""
    thetas = []
    for k, (fold, fold_rng) in enumerate(zip(partition_trajectories(batch.N, K), rng.spawn(K))):
        held_out, training = batch.select_trajectories(fold), batch.select_trajectories(~fold)
        # The baseline is fitted without the held-out fold, so subtracting it adds no bias.
        G_training = returns_to_go(training.rewards, training.lengths, GAMMA)
        states[k] = baseline.fit(states[k], training.obs, training.t, G_training)
        b = baseline.predict(states[k], held_out.obs, held_out.t)
        A = returns_to_go(held_out.rewards, held_out.lengths, GAMMA) - b
        L = Surrogate(policy, theta, held_out, A)  # Every fold starts from the same θ.
        step = take_trpo_step(
            L, fold_rng, max_kl=MAX_KL, damping=0.1, cg_iterations=10, cg_stride=4
        )
        thetas.append(step.theta)
    return np.mean(thetas, axis=0)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    theta, normalizer = policy.init_parameters(rng), Normalizer.create_identity(4)
    states = [baseline.init(4, rng) for _ in range(K)]
    for iteration in range(1, 9):
        batch, raw_obs = collect_batch(theta, normalizer, rng)
        theta = update_policy(theta, states, batch, rng)
        # Merge the statistics last, because `update_policy` requires the sampling normalizer.
        new_normalizer = normalizer.merge_moments(
            *compute_trajectory_moments(raw_obs, batch.lengths)
        )
        theta = compensate_mean_shift(policy.net, theta, normalizer, new_normalizer)
        normalizer = new_normalizer
        print(f"iteration {iteration}: mean return {batch.total_rewards().mean():.1f}")
