"""`check_unbiased`: the exact expectation of an advantage estimator's policy gradient."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from kfold_np.audit.checker.benchmark_mdps import (
    ESTIMATOR_BENCHMARKS,
    Benchmark,
    Fields,
    binarize_rewards,
)
from kfold_np.audit.checker.expectation import Problem, compute_weighted_moments, count_batches
from kfold_np.audit.checker.result import CheckResult, format_vector
from kfold_np.audit.checker.runner import CheckRunner
from kfold_np.audit.enumeration import (
    MAX_BATCHES,
    MAX_STEPS,
    Trajectories,
    check_enumeration_size,
    enumerate_trajectories,
)
from kfold_np.audit.estimator_adapter import (
    bind_generator,
    build_advantage_function,
    is_baseline,
)
from kfold_np.audit.mdp import make_mdp, parse_trajectory_count, read_mdp_fields
from kfold_np.audit.moments import ProgressCallback, compute_gradients, ignore_progress
from kfold_np.audit.tabular import compute_tabular_advantages
from kfold_np.config.settings import parse_setting
from kfold_np.errors import InputError
from kfold_np.utils.tables import Rows

SIZES = (2, 3, 4, 5, 6, 8, 16, 64)
BASELINE_SIZES = (2, 3)  # The check assigns the folds, so larger batches detect no additional bias.
MAX_BENCHMARK_BATCHES = 2500
TARGETS = {True: "∇J", False: "∇J without γ^t"}  # Keyed by whether step t has the weight γᵗ.


def check_unbiased(
    f: Any,
    gamma: float | None = None,
    trajectories: int | None = None,
    mdp: Fields | str | os.PathLike[str] | None = None,
    *,
    binary_rewards: bool = False,
    show: ProgressCallback = ignore_progress,
) -> CheckResult:
    """Check whether E[(1/N) Σ f(batch) · score] is the true gradient: `assert check_unbiased(f)`.

    Args:
        f: maps a batch of N trajectories to one weight for each step. If it has a parameter
            `rng`, a generator is passed. A baseline or a regressor is cross-fitted.
        gamma: the discount factor that f uses. The default is that of `mdp`, or 1.
        trajectories: the batch size N. The default is several sizes up to 64.
        mdp: replaces the benchmark MDPs: a file that `audit --mdp` reads, or its content, such as
            a result's `counterexample`.
        binary_rewards: restricts the benchmark MDPs to a final reward of 0 or 1.
        show: a callback that receives the completed fraction of the work.
    """
    given = read_mdp_fields(Path(mdp)) if isinstance(mdp, str | os.PathLike) else mdp or {}
    if not isinstance(given, dict):
        raise InputError(f"mdp must be a dictionary or a JSON file, got {type(mdp).__name__}")
    gamma = parse_setting("gamma", given.get("gamma", 1.0) if gamma is None else gamma)
    N = parse_trajectory_count(given.get("trajectories") if trajectories is None else trajectories)
    weightings = [True, False] if gamma < 1 else [True]
    if gamma < 1 and "discount_weighting" in given:  # A counterexample specifies its target.
        weightings = [parse_setting("discount_weighting", given["discount_weighting"])]

    cross_fit = is_baseline(f)
    build_problem = partial(
        _build_problem, f if cross_fit else bind_generator(f), cross_fit, gamma, weightings
    )
    if mdp is None:
        problems = [build_problem(x, binary_rewards) for x in ESTIMATOR_BENCHMARKS]
    else:
        check_enumeration_size(make_mdp(given | {"gamma": gamma}), 1)
        problems = [_set_limits(build_problem(Benchmark("the given MDP", 2, [given]), False), N)]
    runner = CheckRunner([f], problems, [TARGETS[x] for x in weightings], gamma, show)
    result = runner.run_check([N] if N else BASELINE_SIZES if cross_fit else SIZES)
    return _describe_target(result, len(weightings)) if gamma < 1 else result


def _build_problem(
    f: Any,
    cross_fit: bool,
    gamma: float,
    weightings: list[bool],
    benchmark: Benchmark,
    binary_rewards: bool,
) -> Problem:
    fields = benchmark.mdps[0] | {"gamma": gamma}
    mdp = make_mdp(fields := binarize_rewards(fields) if binary_rewards else fields)
    trajectories, targets = enumerate_trajectories(mdp), {}
    singletons, p = trajectories.enumerate_batches(1)
    for weighted in weightings:
        no_baseline = partial(compute_tabular_advantages, mdp, 0, weighted=weighted)
        moments = compute_weighted_moments(
            compute_gradients(trajectories, no_baseline, singletons), p
        )
        # Dynamic programming shares no code with the gradients under test.
        targets[TARGETS[weighted]] = moments._replace(mean=mdp.true_gradient(weighted))
    advantages = build_advantage_function(f, mdp, cross_fit)
    visited = np.unique(np.concatenate(trajectories.paths), axis=0)
    return Problem(
        name=benchmark.name,
        groups=[p],
        compute_gradients=partial(compute_gradients, trajectories, advantages),
        targets=targets,
        max_size=benchmark.max_size,
        max_batch_count=MAX_BENCHMARK_BATCHES,
        max_length=trajectories.lengths.max(),
        can_rotate=len(visited) - len(np.unique(visited[:, 0])) > 1,
        fields=fields,
        trajectory_table=tabulate_trajectories([trajectories]),
        compute_weights=lambda indices: advantages(trajectories.build_batch(indices)),
    )


def tabulate_trajectories(groups: list[Trajectories]) -> Rows:
    rows: list[list[Any]] = [["trajectory", "probability", "states", "actions", "rewards"]]
    for group in groups:
        for path, probability in zip(group.paths, group.p):
            columns = *path.T, group.mdp.rewards[*path.T]
            rows.append([len(rows) - 1, probability, *map(format_vector, columns)])
    return rows


def _set_limits(problem: Problem, N: int | None) -> Problem:
    """Limit a user's `problem` to small batch sizes, or set its batch count limit for `N`."""
    sizes = [n for n in SIZES if count_batches(problem.groups, n, False) <= MAX_BENCHMARK_BATCHES]
    if sizes and not N:
        return replace(problem, max_size=sizes[-1])
    step_limit = MAX_STEPS // ((N or SIZES[0]) * problem.max_length)
    return replace(problem, max_batch_count=min(MAX_BATCHES, step_limit))


def _describe_target(result: CheckResult, target_count: int) -> CheckResult:
    """With γ < 1, record in `result` which target its angle and scale are relative to."""
    weighted, notes = result.target == TARGETS[True], []
    if result.verdict == "biased" and target_count > 1:
        notes = ["It differs from ∇J with and without γ^t. The angles use the closer of the two."]
    elif not weighted and result.verdict != "biased":
        notes = ["The target omits the weight γ^t, as is conventional, for any baseline."]
    fields = result.counterexample and result.counterexample | {"discount_weighting": weighted}
    return replace(result, counterexample=fields, notes=notes + result.notes)
