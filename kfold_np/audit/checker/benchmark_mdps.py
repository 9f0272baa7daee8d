"""The small MDPs on which the checks run, in the format that `audit --mdp` reads."""

from typing import Any, NamedTuple

import numpy as np

END = None
type Fields = dict[str, Any]
type Distribution = int | list[float] | None  # A state, the probabilities of the states, or END.
type Actions = list[tuple[float, float, Distribution]]  # (probability, reward, next state)


class Benchmark(NamedTuple):
    name: str
    max_size: int  # The largest N to run by default.
    mdps: list[Fields]  # One MDP for each prompt.


def build_mdp_fields(horizon: int, *states: Actions, start: Distribution = 0) -> Fields:
    def expand_distribution(distribution: Distribution) -> list[float]:
        if isinstance(distribution, list):
            return distribution
        return [int(s == distribution) for s in range(len(states))]

    pairs = [(s, a) for s, actions in enumerate(states) for a in range(len(actions))]
    return {
        "start": expand_distribution(start),
        "transitions": [[expand_distribution(s) for _, _, s in actions] for actions in states],
        "rewards": [[reward for _, reward, _ in actions] for actions in states],
        "terminal": [[s, a] for s, a in pairs if states[s][a][2] is END],
        "policy": [[p for p, _, _ in actions] for actions in states],
        "horizon": horizon,
        "gamma": 1.0,
    }


def binarize_rewards(fields: Fields) -> Fields:
    """Reward the best terminal actions with 1 and all others with 0, so a return is 0 or 1."""
    rewards = np.array(fields["rewards"])
    is_terminal = np.zeros(rewards.shape, bool)
    for s, a in fields["terminal"]:
        is_terminal[s, a] = fields["policy"][s][a] > 0
    is_best = is_terminal & (rewards == np.where(is_terminal, rewards, -np.inf).max())
    return fields | {"rewards": is_best.astype(int).tolist()}


def _build_stop_or_go(stop: float, go: float, win: float, lose: float, p: float = 0.25) -> Fields:
    """Three trajectories with unequal lengths and two degrees of freedom. P(win | go) is p."""
    return build_mdp_fields(
        2, [(0.5, stop, END), (0.5, go, 1)], [(p, win, END), (1 - p, lose, END)]
    )


def _build_stop_or_loop(p: float, stop: float, loop: float, horizon: int = 2) -> Fields:
    """Build an MDP that terminates immediately with probability `p`, or else is truncated."""
    return build_mdp_fields(horizon, [(p, stop, END), (1 - p, 0, 1)], _force_action(loop, 1))


def _force_action(reward: float, next_state: Distribution, action_count: int = 2) -> Actions:
    """Build a deterministic state, which increases trajectory length but not trajectory count."""
    return [(1, reward, next_state), *[(0, 0, next_state)] * (action_count - 1)]


STOP_OR_GO = _build_stop_or_go(1, -2, 22, 1)
_COSTS = _build_stop_or_go(-30, -10, -5, -70)
_CLOSE_RETURNS = _build_stop_or_go(10, 5, 5.25, 5.125)
_SMALL_REWARDS = _build_stop_or_go(0.002, 0.001, 0.03, -0.004)
_LARGE_REWARDS = _build_stop_or_go(300, 100, 2000, -40)
_TINY_REWARDS = _build_stop_or_go(1e-6, -2e-6, 7e-6, 1e-6)
_HUGE_REWARDS = _build_stop_or_go(1e6, -2e6, 7e6, 1e6)
# As for a language model: a final reward of 0 or 1, so that many returns are tied.
_FINAL_REWARD = build_mdp_fields(
    3,
    [(0.25, 1, END), (0.75, 0, 1)],
    [(0.5, 0, END), (0.5, 0, 2)],
    [(0.75, 1, END), (0.25, 0, END)],
)
# States recur, and every trajectory is truncated.
_TIME_LIMIT = build_mdp_fields(3, [(0.25, 2, 0), (0.75, -1, 1)], [(0.5, 5, 0), (0.5, 1, 1)])
# All trajectories have equal lengths. Some terminate, and the others are truncated.
_MIXED_ENDINGS = build_mdp_fields(2, [(0.75, 1, 0), (0.25, 3, 1)], [(0.5, -4, END), (0.5, 2, 0)])
_RANDOM_TRANSITIONS = build_mdp_fields(
    2,
    [(0.75, 3, [0.25, 0.75]), (0.25, -1, END)],
    [(0.5, -2, END), (0.5, 6, 0)],
    start=[0.75, 0.25],
)
# One initial action has a stochastic return with two possible values.
_LOTTERY = build_mdp_fields(
    2,
    [(0.5, 1, END), (0.5, 0, [0, 0.25, 0.75])],
    _force_action(8, 1),
    [(0.5, 0, END), (0.5, -3, END)],
)
# The long trajectories have low probability, which limits the cost of large batches.
_LONG_EPISODES = build_mdp_fields(
    2100,
    [(0.96, 2, END), (0.02, 0, 1), (0.02, 1, 2)],
    _force_action(1, 1, 3),
    _force_action(-0.25, 2, 3),
)
# A stochastic action every 4 steps. The late actions contribute a large part of the gradient.
_LATE_DECISIONS = build_mdp_fields(
    90,
    [(0.75, 0, 1), (0.25, 2, END)],
    [(0.97, 1, 2), (0.03, -10, END)],
    _force_action(0, 3),
    _force_action(-2, 4),
    _force_action(1, 1),
)
_TWO_DECISIONS = build_mdp_fields(
    2, [(0.85, 1, END), (0.15, -2, 1)], [(0.3, 6, END), (0.7, 1, END)]
)
_TWO_ARMS = build_mdp_fields(1, [(0.25, 1, END), (0.75, 0, END)])
_THREE_ARMS = build_mdp_fields(1, [(0.5, 0, END), (0.25, 1, END), (0.25, 4, END)])

ESTIMATOR_BENCHMARKS = [
    Benchmark("two arms", 8, [_TWO_ARMS]),
    Benchmark("three arms", 4, [_THREE_ARMS]),
    Benchmark("stop or go", 64, [STOP_OR_GO]),
    Benchmark("rare reward", 64, [_build_stop_or_go(1, -2, 22, 1, p=0.1)]),
    # These benchmarks detect clipping, thresholding, rounding or an added ε.
    Benchmark("costs", 3, [_COSTS]),
    Benchmark("close returns", 3, [_CLOSE_RETURNS]),
    Benchmark("small rewards", 2, [_SMALL_REWARDS]),
    Benchmark("tiny rewards", 3, [_TINY_REWARDS]),
    Benchmark("large rewards", 2, [_LARGE_REWARDS]),
    Benchmark("huge rewards", 3, [_HUGE_REWARDS]),
    Benchmark("final reward", 4, [_FINAL_REWARD]),
    Benchmark("time limit", 2, [_TIME_LIMIT]),
    Benchmark("mixed endings", 3, [_MIXED_ENDINGS]),
    Benchmark("random transitions", 2, [_RANDOM_TRANSITIONS]),
    Benchmark("lottery", 3, [_LOTTERY]),
    Benchmark("long episodes", 2, [_LONG_EPISODES]),
    Benchmark("late decisions", 2, [_LATE_DECISIONS]),
]
# Every state has two actions, and the prompts of one benchmark have the same horizon.
LOSS_BENCHMARKS = [
    Benchmark(
        "rare reward", 64, [_build_stop_or_loop(0.05, 20, 1), _build_stop_or_loop(0.7, 2, -1)]
    ),
    # The second prompt is deterministic, so that the first can be enumerated at any group size.
    Benchmark("two decisions", 64, [_TWO_DECISIONS, build_mdp_fields(2, _force_action(1, END))]),
    Benchmark("stop or go", 4, [STOP_OR_GO, _build_stop_or_loop(0.4, 3, 5)]),
    Benchmark("three steps", 2, [_TIME_LIMIT, _FINAL_REWARD]),
    Benchmark("three prompts", 2, [_MIXED_ENDINGS, _COSTS, _build_stop_or_loop(0.5, 0, 1)]),
    Benchmark("random transitions", 2, [_LOTTERY, _CLOSE_RETURNS]),
    Benchmark("small rewards", 2, [_SMALL_REWARDS, _TINY_REWARDS]),
    Benchmark("large rewards", 2, [_LARGE_REWARDS, _HUGE_REWARDS]),
    Benchmark(
        "long responses",
        2,
        [_build_stop_or_loop(0.95, 1, 0.02, 600), _build_stop_or_loop(0.9, 3, -0.01, 600)],
    ),
]
