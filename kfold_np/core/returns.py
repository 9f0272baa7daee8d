"""Returns-to-go and generalized advantage estimation."""

import numpy as np

from kfold_np.core.batch import Batch
from kfold_np.numerics import Array


def returns_to_go(rewards: Array, lengths: Array, gamma: float) -> Array:
    """Gₜ = Σⱼ γʲ rₜ₊ⱼ up to the end of each trajectory, by the recursion Gₜ = rₜ + γ Gₜ₊₁.

    Args:
        rewards: r, (n,).
        lengths: the length of each trajectory, (N,).
        gamma: the discount factor γ.

    Returns:
        G, (n,).
    """
    G = rewards.tolist()  # Scalar indexing is faster on a list than on an array.
    ends = lengths.cumsum()
    for start, end in zip(ends - lengths, ends):
        for t in reversed(range(start, end - 1)):
            G[t] += gamma * G[t + 1]
    return np.array(G, float)


def compute_gae(
    rewards: Array, b: Array, b_end: Array, lengths: Array, gamma: float, gae_lambda: float
) -> Array:
    """Aₜ = Σⱼ (γλ)ʲ (rₜ₊ⱼ + γ bₜ₊ⱼ₊₁ − bₜ₊ⱼ). With λ = 1 and b_end = 0 it telescopes to Gₜ − bₜ.

    Args:
        rewards: r, (n,).
        b: the baseline at each step, (n,).
        b_end: the baseline after each trajectory's last step, (N,).
        lengths: the length of each trajectory, (N,).
        gamma: the discount factor γ.
        gae_lambda: the trace decay λ.

    Returns:
        A, (n,).
    """
    b_next = np.roll(b, -1)
    b_next[lengths.cumsum() - 1] = b_end
    return returns_to_go(rewards + gamma * b_next - b, lengths, gamma * gae_lambda)


def center_rewards(batch: Batch, mean_reward: float, length: int, gamma: float) -> Array:
    """Return rewards (n,) whose returns-to-go are Gₜ − cₜ, for episodes of any length.

    cₜ = r̄ Σ_{j < T − t} γʲ is the return-to-go of a constant reward r̄ = `mean_reward` in an
    episode of T = `length` steps. It is a baseline that depends only on t. In an episode of
    exactly T steps the result is r − r̄, so a constant added to every reward cancels.
    """
    table = np.append(returns_to_go(np.full(length, mean_reward), np.array([length]), gamma), 0)
    c = table[np.minimum(batch.t, length)]
    return compute_gae(batch.rewards, c, np.zeros(batch.N), batch.lengths, gamma, gae_lambda=0)
