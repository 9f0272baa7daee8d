"""A finite MDP with a tabular softmax policy: its dynamic programming and its JSON format."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kfold_np.errors import InputError
from kfold_np.numerics import Array
from kfold_np.utils.files import read_json_object
from kfold_np.utils.parsing import make_float_parser, make_integer_parser, parse_value

BUILT_IN = {
    "start": [0.5, 0.5],
    "transitions": [[[0.4, 0.6], [1, 0]], [[1, 0], [0, 1]]],
    "rewards": [[3, 5], [7, 4]],
    "terminal": [[0, 1]],
    "policy": [[0.7, 0.3], [0.4, 0.6]],
    "horizon": 2,
    "gamma": 0.8,
}


@dataclass(frozen=True)
class MDP:
    start: Array  # (S,): the initial state distribution.
    transitions: Array  # (S, A, S): P(s′|s, a), or zeros where (s, a) terminates the episode.
    rewards: Array  # (S, A): r(s, a).
    policy: Array  # (S, A): π(a|s).
    horizon: int
    gamma: float  # The discount factor γ.

    def compute_action_values(self) -> Array:
        """Qₜ(s, a) = r + γ Σ P(s′|s, a) Vₜ₊₁(s′), (horizon, S, A)."""
        Q, V = np.zeros((self.horizon, *self.rewards.shape)), np.zeros(len(self.start))
        for t in reversed(range(self.horizon)):
            Q[t] = self.rewards + self.gamma * self.transitions @ V
            V = np.vecdot(self.policy, Q[t])
        return Q

    def compute_values(self) -> Array:
        """The value function Vₜ(s) = Σ π(a|s) Qₜ(s, a), (horizon, S)."""
        return np.vecdot(self.policy, self.compute_action_values())

    def compute_objective(self) -> float:
        """J = Σ P(s₀ = s) V₀(s), the expected discounted return."""
        return float(self.start @ self.compute_values()[0])

    def true_gradient(self, weighted: bool = True) -> Array:
        """∂J/∂logit(s, a) = Σₜ γᵗ P(sₜ = s) π(a|s) (Qₜ(s, a) − Vₜ(s)), (S·A,).

        With `weighted=False` the factor γᵗ is omitted, as in most implementations.
        """
        discount = self.gamma if weighted else 1.0
        gradient, state_occupancy = np.zeros(self.rewards.shape), self.start
        for t, (Q, V) in enumerate(zip(self.compute_action_values(), self.compute_values())):
            occupancy = state_occupancy[:, None] * self.policy
            gradient += discount**t * occupancy * (Q - V[:, None])
            state_occupancy = np.tensordot(occupancy, self.transitions)
        return gradient.ravel()


def read_mdp(path: Path) -> MDP:
    return make_mdp(read_mdp_fields(path))


def read_mdp_fields(path: Path) -> dict[str, Any]:
    """Read and validate an MDP's JSON file."""
    fields = read_json_object(path)
    try:
        make_mdp(fields)
        parse_trajectory_count(fields.get("trajectories"))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return fields


def parse_trajectory_count(N: Any) -> int | None:
    """Validate the optional number of trajectories in a batch."""
    return None if N is None else parse_value("trajectories", make_integer_parser(1, 64), N)


def make_mdp(fields: Mapping[str, Any]) -> MDP:
    """Build an MDP from the keys of `BUILT_IN`. An InputError names the first invalid field."""
    for name in BUILT_IN:
        if name not in fields:
            raise InputError(f"the field {name} is missing")
    horizon = parse_value("horizon", make_integer_parser(1, 10_000), fields["horizon"])
    gamma = parse_value("gamma", make_float_parser(0, 1), fields["gamma"])
    start = _parse_array(fields, "start", ("S",))
    policy = _parse_array(fields, "policy", (len(start), "A"))
    S, A = policy.shape
    rewards = _parse_array(fields, "rewards", (S, A))
    transitions = _parse_array(fields, "transitions", (S, A, S))
    is_terminal = _parse_terminal_mask(fields, S, A)
    transitions[is_terminal] = 1 / S  # These rows are unused, so exempt them from validation.
    transitions = _normalize_distributions(transitions, "transitions") * ~is_terminal[..., None]
    start = _normalize_distributions(start, "start")
    policy = _normalize_distributions(policy, "policy")
    return MDP(start, transitions, rewards, policy, horizon, gamma)


def _parse_terminal_mask(fields: Mapping[str, Any], S: int, A: int) -> Array:
    """Convert the list of terminal pairs [s, a] to a boolean mask, (S, A)."""
    mask = np.zeros((S, A), bool)
    is_empty = isinstance(fields["terminal"], list | tuple) and not fields["terminal"]
    for s, a in [] if is_empty else _parse_array(fields, "terminal", ("pairs", 2)):
        if s not in range(S) or a not in range(A):
            raise InputError(
                f"terminal has [{s:g}, {a:g}], expected a state index below {S} and an action "
                f"index below {A}"
            )
        mask[int(s), int(a)] = True
    return mask


def _parse_array(fields: Mapping[str, Any], name: str, shape: tuple[int | str, ...]) -> Array:
    """Return `fields[name]` as an array of finite floats. A string in `shape` matches any size."""
    try:
        x = np.array(fields[name], float)
    except TypeError, ValueError, OverflowError:
        x = np.zeros(())
    sizes_match = all(isinstance(n, str) or n == m for n, m in zip(shape, x.shape))
    if x.ndim != len(shape) or not x.size or not sizes_match or not (np.abs(x) < 1e100).all():
        expected = f"finite numbers of shape [{']['.join(map(str, shape))}]"
        raise InputError(f"{name} must be {expected}, got {fields[name]!r:.60}")
    return x


def _normalize_distributions(p: Array, name: str) -> Array:
    """Validate that `p` is a distribution along its last axis, and renormalize it."""
    totals = p.sum(-1, keepdims=True)
    for index in np.argwhere((np.abs(totals - 1) > 1e-6) | (p < 0))[:1]:
        row = p[tuple(index[:-1])]
        location = name + "".join(f"[{i}]" for i in index[:-1])
        problem = "has a negative probability" if row.min() < 0 else f"sums to {row.sum():g}, not 1"
        raise InputError(f"{location} {problem}")
    return p / totals
