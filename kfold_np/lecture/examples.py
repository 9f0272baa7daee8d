"""The lecture's three examples: an integral, an MDP with two branches, and the short corridor."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from kfold_np.audit import reinforce
from kfold_np.audit.enumeration import enumerate_trajectories
from kfold_np.audit.mdp import make_mdp
from kfold_np.audit.tabular import build_tabular_policy
from kfold_np.lecture.control_variates import apply_control_variate, compute_variance_reduction
from kfold_np.lecture.online import TabularAgents, train_actor_critic, train_reinforce
from kfold_np.numerics import Array, Map

# One deterministic step with reward 1, then a choice between the rewards 10 and 2.
TWO_BRANCHES = make_mdp(
    {
        "start": [1, 0],
        "transitions": [[[0, 1], [0, 1]], [[0, 1], [0, 1]]],
        "rewards": [[1, 1], [10, 2]],
        "terminal": [[1, 0], [1, 1]],
        "policy": [[1, 0], [0.25, 0.75]],
        "horizon": 2,
        "gamma": 1,
    }
)
# Sutton and Barto's example 13.1. The actions are (left, right), swapped in the middle state.
CORRIDOR = make_mdp(
    {
        "start": [1, 0, 0],
        "transitions": np.eye(3)[[[0, 1], [2, 0], [1, 2]]],
        "rewards": -np.ones((3, 2)),
        "terminal": [[2, 1]],
        "policy": [[0.95, 0.05]] * 3,
        # The book has no time limit. The update from a rare long episode can produce a policy
        # that almost never terminates, and the limit bounds the cost of that run.
        "horizon": 300,
        "gamma": 1,
    }
)
OPTIMAL_ALIASED_RETURN = -6 - 4 * 2**0.5  # With a shared policy for all states, P(right) = 2 − √2.
# With a separate policy for each state, the shortest path is optimal.
OPTIMAL_OBSERVED_RETURN = -3.0


class CorridorCondition(NamedTuple):
    train: Callable[[TabularAgents, int, float, float], Array]
    is_aliased: bool  # Whether all three states have the same observation.
    alpha: float  # The policy's step size α.
    alpha_w: float  # The value function's step size α_w.


CORRIDOR_CONDITIONS = {
    "REINFORCE": CorridorCondition(train_reinforce, True, 2**-13, 0.0),
    "REINFORCE with baseline": CorridorCondition(train_reinforce, True, 2**-9, 2**-6),
    "actor-critic, observed states": CorridorCondition(train_actor_critic, False, 2**-4, 2**-3),
}


def estimate_integral(
    rng: np.random.Generator, n: int = 100_000
) -> list[tuple[str, float, float, float]]:
    """Estimate ∫₀¹ eˣ dx. Each row has g, the estimate, its variance, and 2 Cov(f, g) − Var g."""
    x = rng.random(n)
    f = np.exp(x)
    variates = {"0": (0 * x, 0), "5": (5 + 0 * x, 5), "1 + x": (1 + x, 1.5), "4x": (4 * x, 2)}
    rows: list[tuple[str, float, float, float]] = []
    for name, (g, g_mean) in variates.items():
        samples = apply_control_variate(f, g, g_mean)
        rows.append((name, samples.mean(), samples.var(), compute_variance_reduction(f, g)))
    return rows


def compute_two_branch_moments() -> list[tuple[str, float, float]]:
    """Return rows of (estimator, mean, variance) for ∂J/∂(the higher-reward branch's logit)."""
    trajectories = enumerate_trajectories(TWO_BRANCHES)
    policy, theta = build_tabular_policy(TWO_BRANCHES.policy)
    indices, p = trajectories.enumerate_batches(1)
    scores_and_rewards = [
        (reinforce.compute_scores(policy, theta, batch)[:, [2]], batch.rewards)
        for batch in map(trajectories.build_batch, indices)
    ]
    forms = {
        "trajectory form": reinforce.estimate_trajectory_form,
        "rewards form": reinforce.estimate_rewards_form,
        "rewards to go form": reinforce.estimate_rewards_to_go_form,
    }
    samples = {name: np.array([f(*x) for x in scores_and_rewards]) for name, f in forms.items()}
    u, v = samples["trajectory form"], np.array([psi.sum(0) for psi, _ in scores_and_rewards])
    for name, b in (
        ("the mean return", TWO_BRANCHES.compute_objective()),
        ("the optimum", reinforce.compute_optimal_constant(u, v, p)),
    ):
        samples[f"trajectory form, b = {b:g}, {name}"] = u - b * v
    return [(name, p @ g[:, 0], p @ (g - p @ g)[:, 0] ** 2) for name, g in samples.items()]


def train_on_corridor(
    run_count: int, episode_count: int, seed: int, map: Map = map
) -> dict[str, Array]:
    """Return each condition's returns, (episode_count, run_count)."""
    rngs = np.random.default_rng(seed).spawn(len(CORRIDOR_CONDITIONS))
    train = partial(_train_condition, run_count, episode_count)
    return dict(zip(CORRIDOR_CONDITIONS, map(train, CORRIDOR_CONDITIONS.values(), rngs)))


def find_stalled_runs(returns: Array) -> Array:
    """Return the mask (runs,) of runs in which over 10% of the episodes reached the time limit."""
    return (returns <= -CORRIDOR.horizon).mean(0) > 0.1


def _train_condition(
    run_count: int, episode_count: int, condition: CorridorCondition, rng: np.random.Generator
) -> Array:
    observations = np.zeros(3, int) if condition.is_aliased else np.arange(3)
    agents = TabularAgents(CORRIDOR, observations, run_count, rng)
    return condition.train(agents, episode_count, condition.alpha, condition.alpha_w)
