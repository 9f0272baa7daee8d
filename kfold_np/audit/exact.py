"""Each estimator's exact bias and variance, by enumerating every batch of a small MDP."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from itertools import batched
from typing import Any, NamedTuple

import numpy as np

from kfold_np.audit import published
from kfold_np.audit.enumeration import Trajectories, check_enumeration_size, enumerate_trajectories
from kfold_np.audit.estimator_adapter import build_cross_fitting_estimator, validate_estimator
from kfold_np.audit.mdp import MDP
from kfold_np.audit.moments import (
    AdvantageFunction,
    ProgressCallback,
    compute_gradients,
    compute_moments,
    ignore_progress,
    split_into_chunks,
    summarize_moments,
)
from kfold_np.audit.reinforce import (
    compute_optimal_baseline_per_parameter,
    compute_optimal_constant,
)
from kfold_np.audit.tabular import TabularBaseline, compute_tabular_advantages
from kfold_np.core.batch import Batch
from kfold_np.core.crossfit import AdvantageEstimator
from kfold_np.core.returns import returns_to_go
from kfold_np.errors import InputError
from kfold_np.numerics import Array, Map

JOBS_PER_PROGRESS_UPDATE = 32


class EnumeratedEstimator(NamedTuple):
    advantages: AdvantageFunction
    # The number of folds within which the estimator is permutation invariant, or None if unknown.
    fold_count: int | None


def audit_mdp(
    mdp: MDP,
    N: int = 4,
    K: int = 2,
    map: Map = map,
    baseline: Any = None,
    on_progress: ProgressCallback = ignore_progress,
) -> dict[str, Any]:
    """Return ∇J, and each estimator's moments over all batches of N trajectories.

    `map` distributes the enumeration. A `baseline` plugin replaces the tabular baseline.
    """
    if not 2 <= K <= N:
        raise InputError(f"--K must be from 2 to the number of trajectories, {N}, got {K}")
    # No estimator reads the state after the horizon, so it is not enumerated.
    check_enumeration_size(mdp, N, last_states=False)
    trajectories, truth = enumerate_trajectories(mdp, last_states=False), mdp.true_gradient()
    if baseline is None:
        estimators, group_size = build_estimators(mdp, N, K), JOBS_PER_PROGRESS_UPDATE
    else:  # A plugin's fits may be slow, so report progress after every job.
        estimators, group_size = _build_plugin_estimators(mdp, K, baseline), 1

    @cache
    def get_chunks(fold_count: int | None) -> list[tuple[Array, Array]]:
        if fold_count is None:
            return list(split_into_chunks(*trajectories.enumerate_batches(N)))
        return list(split_into_chunks(*trajectories.enumerate_distinct_batches(N, fold_count)))

    totals: dict[str, Any] = defaultdict(float)
    # With a fixed baseline, a batch's gradient is the mean of its trajectories' gradients.
    for name, g in _compute_fixed_baseline_gradients(trajectories).items():
        totals[name] = sum(compute_moments(g[i].mean(1), p, truth) for i, p in get_chunks(1))
    jobs = [
        (name, advantages, *chunk)
        for name, (advantages, fold_count) in estimators.items()
        for chunk in get_chunks(fold_count)
    ]
    compute_chunk = partial(_compute_chunk_moments, trajectories, truth)
    for index, group in enumerate(batched(jobs, group_size, strict=False)):
        names, *arguments = zip(*group)
        for name, moments in zip(names, map(compute_chunk, *arguments)):
            totals[name] += moments
        on_progress((index * group_size + len(group)) / len(jobs))
    return {
        "true_gradient": truth.tolist(),
        "estimators": {name: summarize_moments(total, truth) for name, total in totals.items()},
        "trajectories": N,
        "K": K,
        "batches": len(trajectories.p) ** N,
    }


def build_estimators(mdp: MDP, N: int, K: int) -> dict[str, EnumeratedEstimator]:
    """Return the estimators whose baseline depends on the batch, by their JSON keys."""
    kfold = AdvantageEstimator(TabularBaseline(), K, mdp.gamma, discount_weighting=True)

    def build_variant(**changes: Any) -> EnumeratedEstimator:
        variant = replace(kfold, **changes)
        return EnumeratedEstimator(partial(_cross_fit, variant), variant.K)

    def bind_gamma(function: Callable[..., Array]) -> EnumeratedEstimator:
        return EnumeratedEstimator(partial(function, gamma=mdp.gamma), 1)

    return {
        **{"k-fold" if k == K else f"k-fold-{k}": build_variant(K=k) for k in range(2, N + 1)},
        "same-batch": build_variant(K=1, same_batch=True),
        "no-discount-weighting": build_variant(discount_weighting=False),
        "centred": build_variant(center=True),
        "whitened": build_variant(whiten=True),
        "divided-by-steps": EnumeratedEstimator(partial(_divide_by_step_count, kfold), K),
        "cut-trajectories": bind_gamma(_cross_fit_over_steps),
        "gae": build_variant(gae_lambda=0.5),
        "rloo": bind_gamma(published.rloo),
        "group-mean": bind_gamma(published.subtract_group_mean),
        "grpo": bind_gamma(published.grpo),
        "divided-by-length": bind_gamma(published.divide_by_length),
        "clipped": bind_gamma(published.clip_advantages),
    }


def _build_plugin_estimators(mdp: MDP, K: int, baseline: Any) -> dict[str, EnumeratedEstimator]:
    held_out = build_cross_fitting_estimator(baseline, mdp, K=K)
    same_batch = build_cross_fitting_estimator(baseline, mdp, K=1, same_batch=True)
    return {
        "k-fold": EnumeratedEstimator(validate_estimator(held_out), None),
        "same-batch": EnumeratedEstimator(validate_estimator(same_batch), None),
    }


def _compute_fixed_baseline_gradients(trajectories: Trajectories) -> dict[str, Array]:
    """For each baseline that is fixed before sampling, every trajectory's gradient, (M, S·A)."""
    mdp, (indices, p) = trajectories.mdp, trajectories.enumerate_batches(1)

    def compute_baseline_gradients(b: Array | float) -> Array:
        return compute_gradients(trajectories, partial(compute_tabular_advantages, mdp, b), indices)

    u = compute_baseline_gradients(0.0)
    v = u - compute_baseline_gradients(1.0)  # With a constant b, the gradient is u − b v.
    # The stale policy shifts half of each state's probability mass to its least probable action.
    stale_policy = (mdp.policy + np.eye(mdp.policy.shape[1])[mdp.policy.argmin(1)]) / 2
    return {
        "no-baseline": u,
        "constant": u - mdp.compute_objective() * v,
        "optimal-constant": u - compute_optimal_constant(u, v, p) * v,
        "per-parameter-optimal": u - compute_optimal_baseline_per_parameter(u, v, p) * v,
        "true-value": compute_baseline_gradients(mdp.compute_values()),
        "stale": compute_baseline_gradients(replace(mdp, policy=stale_policy).compute_values()),
    }


def _compute_chunk_moments(
    trajectories: Trajectories,
    truth: Array,
    advantages: AdvantageFunction,
    indices: Array,
    p: Array,
) -> Array:
    return compute_moments(compute_gradients(trajectories, advantages, indices), p, truth)


def _cross_fit(estimator: AdvantageEstimator, batch: Batch) -> Array:
    initial_state = {"b": np.zeros(batch.obs.shape[1])}
    return estimator.cross_fit([initial_state] * estimator.K, batch).A


def _divide_by_step_count(estimator: AdvantageEstimator, batch: Batch) -> Array:
    """A · N/n, (n,), so that the gradient's sum is divided by n steps instead of N trajectories."""
    return _cross_fit(estimator, batch) * batch.N / len(batch.t)


def _cross_fit_over_steps(batch: Batch, gamma: float) -> Array:
    """γᵗ (G − b), (n,), with the even and the odd steps as folds, which share every trajectory."""
    baseline, obs, t = TabularBaseline(), batch.obs, batch.t
    G, b = returns_to_go(batch.rewards, batch.lengths, gamma), np.empty(len(t))
    for fold in (t % 2 == 0, t % 2 == 1):
        state = baseline.fit({}, obs[~fold], t[~fold], G[~fold])
        b[fold] = baseline.predict(state, obs[fold], t[fold])
    return gamma**t * (G - b)
