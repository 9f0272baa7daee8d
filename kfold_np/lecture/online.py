"""The lecture's online algorithms, vectorized over R independent runs.

Each run has a table of logits and a table of values, indexed by the observation. `runs` holds the
indices of the runs whose episode has not ended, and s, a and r have one entry for each of them.
"""

import numpy as np
from scipy.special import softmax

from kfold_np.audit.mdp import MDP
from kfold_np.core.returns import returns_to_go
from kfold_np.numerics import Array


class TabularAgents:
    """`observations` (S,) maps each state to its row of the tables."""

    def __init__(self, mdp: MDP, observations: Array, R: int, rng: np.random.Generator) -> None:
        self.mdp, self.observations, self.R, self.rng = mdp, observations, R, rng
        states = np.unique(observations, return_index=True)[1]
        self.logits = np.tile(np.log(mdp.policy[states]), (R, 1, 1))
        self.V = np.zeros((R, len(states)))
        self.transition_cdf = mdp.transitions.cumsum(2)

    def get_values(self, runs: Array, s: Array) -> Array:
        return self.V[runs, self.observations[s]]

    def reset(self) -> tuple[Array, Array]:
        """Return the indices of all runs, and their initial states."""
        return np.arange(self.R), self.rng.choice(len(self.mdp.start), self.R, p=self.mdp.start)

    def step(self, runs: Array, s: Array) -> tuple[Array, Array, Array, Array]:
        """Return the actions, the rewards, the next states, and the mask of non-terminal steps."""
        logits = self.logits[runs, self.observations[s]]
        # Gumbel-max sampling from the softmax.
        a = (logits + self.rng.gumbel(size=logits.shape)).argmax(1)
        # A terminal pair has a CDF of zeros, so its row is all False.
        is_below_cdf = self.rng.random((len(s), 1)) < self.transition_cdf[s, a]
        return a, self.mdp.rewards[s, a], is_below_cdf.argmax(1), is_below_cdf[:, -1]

    def update_tables(self, runs: Array, s: Array, a: Array, actor: Array, critic: Array) -> None:
        """Apply θ += `actor` · ∇log π(a|s) and w += `critic` · ∇V(s).

        The score is ∇log π = onehot(a) − π(·|s).
        """
        rows = runs, self.observations[s]
        pi = softmax(self.logits[rows], axis=1)
        self.logits[rows] += actor[:, None] * (np.eye(pi.shape[1])[a] - pi)
        self.V[rows] += critic


def train_reinforce(
    agents: TabularAgents, episode_count: int, alpha: float, alpha_w: float
) -> Array:
    """After each episode, for each step: A = Gₜ − V(sₜ), θ += α γᵗ A ψₜ, w += α_w A ∇V(sₜ).

    With α_w = 0 there is no baseline. Otherwise V is updated on the episode that it is subtracted
    from, so the K-fold guarantee does not apply.

    Returns:
        Each episode's undiscounted return, (episode_count, R).
    """
    R, gamma = agents.R, agents.mdp.gamma
    returns = np.zeros((episode_count, R))
    for episode in range(episode_count):
        steps, rewards = _sample_episodes(agents)
        G = returns_to_go(rewards.ravel(), np.full(R, len(steps)), gamma).reshape(R, -1)
        for t, (runs, s, a) in enumerate(steps):
            A = G[runs, t] - agents.get_values(runs, s)
            agents.update_tables(runs, s, a, alpha * gamma**t * A, alpha_w * A)
        returns[episode] = rewards.sum(1)
    return returns


def train_actor_critic(
    agents: TabularAgents, episode_count: int, alpha: float, alpha_w: float
) -> Array:
    """Apply REINFORCE's updates at each step, with A = r + γ V(s′) − V(s) and V(terminal) = 0.

    Returns:
        Each episode's undiscounted return, (episode_count, R).
    """
    gamma, returns = agents.mdp.gamma, np.zeros((episode_count, agents.R))
    for episode in range(episode_count):
        (runs, s), t = agents.reset(), 0
        while len(runs) and t < agents.mdp.horizon:
            a, r, s_next, is_active = agents.step(runs, s)
            A = r + gamma * agents.get_values(runs, s_next) * is_active - agents.get_values(runs, s)
            agents.update_tables(runs, s, a, alpha * gamma**t * A, alpha_w * A)
            returns[episode, runs] += r
            runs, s, t = runs[is_active], s_next[is_active], t + 1
    return returns


def _sample_episodes(agents: TabularAgents) -> tuple[list[tuple[Array, Array, Array]], Array]:
    """Sample one episode per run. Return (runs, s, a) at each t, and padded rewards (R, T)."""
    runs, s = agents.reset()
    steps: list[tuple[Array, Array, Array]] = []
    rewards = np.zeros((agents.R, agents.mdp.horizon))
    while len(runs) and len(steps) < agents.mdp.horizon:
        a, rewards[runs, len(steps)], s_next, is_active = agents.step(runs, s)
        steps.append((runs, s, a))
        runs, s = runs[is_active], s_next[is_active]
    return steps, rewards[:, : len(steps)]
