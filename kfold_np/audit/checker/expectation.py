"""The expectation of a gradient estimator over the batches of one problem.

A batch has N independent trajectories from each group, and is a row of trajectory indices.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations_with_replacement
from math import comb, factorial, prod
from typing import Any, NamedTuple

import numpy as np

from kfold_np.audit.enumeration import enumerate_tuples
from kfold_np.audit.moments import ProgressCallback, split_into_chunks
from kfold_np.errors import InputError
from kfold_np.numerics import Array
from kfold_np.utils.tables import Rows

ROUNDING_ERROR = 1e-6  # The relative tolerance: several times the machine epsilon of float32.
# The total probability of the multisets below it is less than the rounding error.
MIN_PROBABILITY = 1e-13
ALWAYS_ORDERED_COUNT = 100  # Up to this batch count, testing order invariance saves no evaluations.
PROBE_COUNT = 8
# P(‖error‖ > 5 standard errors) < 10⁻⁶ for a Gaussian error. `CONFIDENCE_LEVEL` is lower, to allow
# for multiple comparisons and for the error of the estimated variance.
MARGIN_STANDARD_ERRORS, CONFIDENCE_LEVEL = 5, "99.9%"

type GradientFunction = Callable[[Array], Array]  # Maps batches (count, B) to gradients (count, D).


class Moments(NamedTuple):
    mean: Array  # The expected gradient E g, (D,).
    variance: float  # The total variance E‖g − E g‖².
    margin: float | None = None  # The confidence radius of `mean`. None if `mean` is exact.
    batch_count: int = 0

    @property
    def rms(self) -> float:
        """The root mean square norm of the gradient, √E‖g‖²."""
        return float(np.sqrt(self.mean @ self.mean + self.variance))


@dataclass(frozen=True, eq=False)
class Problem:
    """A test problem, bound to the function under test."""

    name: str
    groups: list[Array]  # The probabilities of each group's trajectories, indexed consecutively.
    compute_gradients: GradientFunction
    # The moments of each target's estimator without a baseline, at N = 1.
    targets: dict[str, Moments]
    max_size: int  # The largest N to run, unless the function under test requires a larger N.
    max_batch_count: int  # Above this batch count, the expectation is estimated by sampling.
    max_length: int
    can_rotate: bool  # False with one degree of freedom, where any bias is a change of scale.
    fields: dict[str, Any]  # The description of a counterexample, as JSON.
    trajectory_table: Rows
    compute_weights: Callable[[Array], Array] | None = None  # The step weights of one batch.

    def get_target(self, name: str, N: int) -> Moments:
        return Moments(self.targets[name].mean, self.targets[name].variance / N)

    def compute_tolerance(self, N: int, gradient_norm: float, scale: float = 1.0) -> float:
        """Bound the rounding error of a gradient, including that of `scale` times the returns."""
        returns_norm = abs(scale) * self.get_target(next(iter(self.targets)), N).rms
        return float(ROUNDING_ERROR * self.max_length**0.5 * (gradient_norm + returns_norm))


def compute_weighted_moments(g: Array, p: Array) -> Moments:
    """Return the moments of the rows of g (M, D), which have the probabilities p (M,)."""
    mean = p @ g
    return Moments(mean, float(p @ np.vecdot(g - mean, g - mean)))


def compute_expectation(
    problem: Problem, N: int, is_random: bool, sample_count: int, show: ProgressCallback
) -> Moments:
    """Return the moments by summing over all batches or multisets if feasible, else by sampling."""
    rng = np.random.default_rng(0)
    if is_random:
        return _estimate_expectation(problem, N, sample_count, rng)
    probes = sample_probe_batches(problem.groups, N)
    g = problem.compute_gradients(probes)
    if not _has_gradients(problem, N, probes[::-1], g[::-1]):
        raise InputError(
            "the function returned two results for one batch, so it is random or stateful: draw "
            "random numbers from a parameter named rng, and freeze any learned state"
        )
    ordered_count = count_batches(problem.groups, N, ordered=True)
    ordered = ordered_count <= ALWAYS_ORDERED_COUNT or _depends_on_order(problem, N, probes, g)
    if count_batches(problem.groups, N, ordered) > problem.max_batch_count:
        return _estimate_expectation(problem, N, sample_count, rng)
    batches, p = enumerate_batches(problem.groups, N, ordered)
    # Shuffling keeps the sum unbiased even if the probes missed a dependence on order.
    return _sum_over_batches(problem, batches if ordered else _shuffle(batches, N, rng), p, show)


def count_batches(groups: list[Array], N: int, ordered: bool) -> int:
    return prod(len(p) ** N if ordered else comb(len(p) + N - 1, N) for p in groups)


def enumerate_batches(groups: list[Array], N: int, ordered: bool) -> tuple[Array, Array]:
    """Return the batches (count, B), or one for each multiset, and their probabilities (count,)."""
    batches, p, offset = np.zeros((1, 0), int), np.ones(1), 0
    for group in groups:
        rows, q = enumerate_tuples(group, N) if ordered else _enumerate_multisets(group, N)
        joint = np.outer(p, q)
        i, j = np.nonzero(joint >= (0 if ordered else MIN_PROBABILITY))
        batches, p = np.hstack([batches[i], rows[j] + offset]), joint[i, j]
        offset += len(group)
    return batches, p


def sample_probe_batches(groups: list[Array], N: int) -> Array:
    """Return a small set of distinct batches. Half are uniform, to include rare trajectories."""
    rng, uniform = np.random.default_rng(0), [np.full(len(p), 1 / len(p)) for p in groups]
    samples = [_sample_batches(source, N, PROBE_COUNT // 2, rng) for source in (groups, uniform)]
    return np.unique(np.vstack(samples), axis=0)


def _enumerate_multisets(p: Array, N: int) -> tuple[Array, Array]:
    """Return sorted rows of N indices, and their multinomial probabilities N! Π pᵢ^nᵢ / nᵢ!."""
    rows = np.array(list(combinations_with_replacement(range(len(p)), N)))
    probabilities, run_lengths = float(factorial(N)) * p[rows[:, 0]], np.ones(len(rows))
    for previous, current in zip(rows.T, rows.T[1:]):
        run_lengths = np.where(current == previous, run_lengths + 1, 1)
        probabilities *= p[current] / run_lengths
    return rows, probabilities


def _sample_batches(groups: list[Array], N: int, count: int, rng: np.random.Generator) -> Array:
    offsets = np.cumsum([0, *map(len, groups)])
    return np.hstack([i + rng.choice(len(p), (count, N), p=p) for i, p in zip(offsets, groups)])


def _shuffle(batches: Array, N: int, rng: np.random.Generator) -> Array:
    """Permute each group of each batch."""
    return rng.permuted(batches.reshape(-1, N), axis=1).reshape(batches.shape)


def _has_gradients(problem: Problem, N: int, batches: Array, expected: Array) -> bool:
    tolerance = problem.compute_tolerance(N, np.linalg.norm(expected, axis=1).max())
    return bool(np.abs(problem.compute_gradients(batches) - expected).max() <= tolerance)


def _depends_on_order(problem: Problem, N: int, batches: Array, g: Array) -> bool:
    """Return whether the gradients `g` of `batches` change if each group is sorted.

    Both ascending and descending order are tested.
    """
    ascending = np.sort(batches.reshape(-1, N))
    permutations = (rows.reshape(batches.shape) for rows in (ascending, ascending[:, ::-1]))
    return not all(_has_gradients(problem, N, permuted, g) for permuted in permutations)


def _sum_over_batches(
    problem: Problem, batches: Array, p: Array, show: ProgressCallback
) -> Moments:
    first_moment, second_moment, done_count = np.zeros(()), 0.0, 0
    for chunk, q in split_into_chunks(batches, p):
        g = problem.compute_gradients(chunk)
        first_moment, second_moment = first_moment + q @ g, second_moment + q @ np.vecdot(g, g)
        done_count += len(q)
        show(done_count / len(p))
    return Moments(first_moment, max(second_moment - first_moment @ first_moment, 0), None, len(p))


def _estimate_expectation(
    problem: Problem, N: int, sample_count: int, rng: np.random.Generator
) -> Moments:
    """Estimate the moments by Monte Carlo, stratified by multiset if there are few multisets."""
    if count_batches(problem.groups, N, ordered=False) <= sample_count / 2:
        multisets, p = enumerate_batches(problem.groups, N, ordered=False)
        counts = np.ceil(sample_count * p).astype(int) + 1
        batches = _shuffle(multisets.repeat(counts, axis=0), N, rng)
    else:
        p, counts = np.ones(1), np.array([sample_count])
        batches = _sample_batches(problem.groups, N, sample_count, rng)
    g = problem.compute_gradients(batches)
    mean, variance, *_ = compute_weighted_moments(g, (p / counts).repeat(counts))
    variances = [stratum.var(0, ddof=1).sum() for stratum in np.split(g, counts.cumsum()[:-1])]
    standard_error = float(np.sqrt(p**2 / counts @ variances))
    return Moments(mean, variance, MARGIN_STANDARD_ERRORS * standard_error, len(g))
