"""Enumerating the trajectories of a small MDP, and batches of them, with their probabilities."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from math import log10

import numpy as np

from kfold_np.audit.mdp import MDP
from kfold_np.core.batch import Batch, partition_trajectories
from kfold_np.errors import InputError
from kfold_np.numerics import Array

MAX_BATCHES = 200_000
MAX_STEPS = 10_000_000  # The maximum total step count over all batches.
STATES_PER_STEP = 50  # A one-hot observation of this size doubles the cost of a step.


@dataclass(frozen=True)
class Trajectories:
    """The M trajectories that have a positive probability."""

    mdp: MDP
    paths: list[Array]  # Each is (T, 2): the state and the action at each step.
    p: Array  # (M,): the probability of each trajectory.
    last: Array  # (M,): the state after the last step. A termination leaves the state unchanged.
    terminated: Array  # (M,): False where the horizon truncated the trajectory.

    @cached_property
    def lengths(self) -> Array:
        return np.array([len(path) for path in self.paths])

    def build_batch(self, indices: Array | list[int]) -> Batch:
        """Return the trajectories at `indices` as a batch with one-hot observations."""
        s, a = np.concatenate([self.paths[i] for i in indices]).T.copy()
        states = np.arange(len(self.mdp.start))
        return Batch(
            obs=np.equal.outer(s, states).astype(float),
            actions=a,
            rewards=self.mdp.rewards[s, a],
            lengths=self.lengths[indices],
            last_obs=np.equal.outer(self.last[indices], states).astype(float),
            terminated=self.terminated[indices],
        )

    def enumerate_batches(self, N: int) -> tuple[Array, Array]:
        return enumerate_tuples(self.p, N)

    def enumerate_distinct_batches(self, N: int, K: int) -> tuple[Array, Array]:
        """Merge the batches that differ by a permutation within folds, or of equal-sized folds.

        The result is valid only for an estimator that is invariant to those permutations.
        """
        indices, p = self.enumerate_batches(N)
        folds, M = partition_trajectories(N, K), len(self.p)
        sizes = np.sum(folds, axis=1)
        # A fold's key has its sorted indices as base-M digits.
        keys = np.transpose([np.sort(indices[:, f]) @ M ** np.arange(f.sum()) for f in folds])
        keys = np.hstack([np.sort(keys[:, sizes == size]) for size in np.unique(sizes)])
        batch_keys = np.ravel_multi_index(keys.T, M ** np.sort(sizes))
        _, first, inverse = np.unique(batch_keys, return_index=True, return_inverse=True)
        return indices[first], np.bincount(inverse, p)


def enumerate_tuples(p: Array, N: int) -> tuple[Array, Array]:
    """Return all sequences of N independent draws from p (M,): indices (Mᴺ, N), probabilities."""
    M = len(p)
    indices = np.arange(M**N)[:, None] // M ** np.arange(N)[::-1] % M
    return indices, p[indices].prod(1)


def enumerate_trajectories(mdp: MDP, last_states: bool = True) -> Trajectories:
    """Enumerate `mdp`. Unless `last_states`, merge trajectories that differ only at the horizon."""

    @cache
    def get_support(*index: int) -> list[tuple[int, float]]:
        """Return the (outcome, probability) pairs of a start, action or transition distribution."""
        p = (mdp.start, mdp.policy, mdp.transitions)[len(index)][index]
        return [(i, probability) for i, probability in enumerate(p.tolist()) if probability]

    def search_depth_first() -> Iterator[tuple[list[int], float, int, bool]]:
        stack: list[tuple[list[int], int, float]] = [([], s, p) for s, p in get_support()]
        while stack:
            prefix, s, p_prefix = stack.pop()  # A path is a flat list of states and actions.
            if len(prefix) == 2 * mdp.horizon:
                yield prefix, p_prefix, s, False
                continue
            for a, p_action in get_support(s):
                path, p, successors = [*prefix, s, a], p_prefix * p_action, get_support(s, a)
                if not successors:
                    yield path, p, s, True
                elif len(path) == 2 * mdp.horizon and not last_states:
                    yield path, p, s, False
                else:
                    stack += [(path, s_next, p * p_next) for s_next, p_next in successors]

    flat_paths, p, last, terminated = zip(*search_depth_first())
    paths = [np.reshape(path, (-1, 2)) for path in flat_paths]
    return Trajectories(mdp, paths, np.array(p), np.array(last), np.array(terminated))


def count_trajectories(mdp: MDP, last_states: bool = True) -> tuple[float, float]:
    """Return M and the mean length, by dynamic programming. The count saturates at 10¹⁰⁰."""
    support, edges = mdp.policy > 0, (mdp.transitions > 0).astype(float)
    path_counts = (mdp.start > 0).astype(float)  # The number of unterminated paths in each state.
    M = step_count = 0.0
    for length in range(1, mdp.horizon + 1):
        flow = path_counts[:, None] * support
        path_counts = np.tensordot(flow, edges)
        finished = flow[~edges.any(2)].sum()
        if length == mdp.horizon or path_counts.sum() > 1e100:
            finished = finished + path_counts.sum() if last_states else flow.sum()
        M, step_count = M + finished, step_count + length * finished
        if path_counts.sum() > 1e100 or not path_counts.any():
            break
    return M, step_count / M


def check_enumeration_size(mdp: MDP, N: int, last_states: bool = True) -> None:
    """Raise an InputError if the batches of size `N` exceed `MAX_BATCHES` or `MAX_STEPS`."""
    M, mean_length = count_trajectories(mdp, last_states)
    size = f"{_format_power(M, 1)} trajectories make {_format_power(M, N)} batches of {N}"
    advice = "lower --trajectories or the horizon"
    if N * log10(M) > log10(MAX_BATCHES):
        raise InputError(
            f"too large to enumerate: {size}, and the limit is {MAX_BATCHES:,}; {advice}"
        )
    step_count = M**N * N * mean_length
    step_limit = MAX_STEPS / (1 + len(mdp.start) // STATES_PER_STEP)
    if step_count > step_limit:
        raise InputError(
            f"too large to enumerate: {size} with {step_count:,.0f} steps in all, and the limit "
            f"is {step_limit:,.0f}; {advice}"
        )


def _format_power(base: float, exponent: int) -> str:
    digit_count = exponent * log10(base)
    return f"{base**exponent:,.0f}" if digit_count < 12 else f"over 10^{int(digit_count)}"
