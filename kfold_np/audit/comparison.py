"""One measured audit: fit each condition's baselines, take a policy step, and sample gradients."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched
from typing import Any

import numpy as np

from kfold_np.audit.conditions import (
    BatchesByGroupSize,
    Condition,
    build_conditions,
    get_condition_name,
    get_shared_group_size,
    remove_bias_options,
)
from kfold_np.audit.gradient_statistics import GradientSamples, summarize_gradients
from kfold_np.audit.moments import ProgressCallback, compute_cosine
from kfold_np.core.surrogate import Surrogate
from kfold_np.numerics import Array
from kfold_np.sampling.actor import Actor
from kfold_np.sampling.random_streams import RandomKey, RandomStream
from kfold_np.sampling.rollout import RolloutRequest
from kfold_np.storage.checkpoint import Checkpoint
from kfold_np.training.builders import build_estimator, build_updater, get_fold_map
from kfold_np.training.iteration import compute_batch_episode_count
from kfold_np.training.learner import Learner

MEASURED_STEP_COUNT = 700_000  # Determines the default number of batches.
MAX_WARMUP_BATCHES = 21
MIN_EPISODE_COUNT = 8  # The largest K of the standard conditions.
# Small batches are sampled together, to minimize idle environment instances.
STEPS_PER_ROLLOUT = 50_000
# Indices of the audit's random keys. Rollouts use the indices from ROLLOUT_KEY_INDEX upward.
INIT_KEY_INDEX, UPDATE_KEY_INDEX, ROLLOUT_KEY_INDEX = range(3)


@dataclass
class BatchSource:
    """Samples batches of N episodes, and reports the fraction of `total_count` sampled so far."""

    learner: Learner
    N: int  # A multiple of every group size, so that no group is split between batches.
    batches_per_rollout: int
    total_count: int
    on_progress: ProgressCallback
    sampled_count: int = 0

    def get_key(self, index: int) -> RandomKey:
        return RandomKey(self.learner.config.seed, RandomStream.AUDIT, index)

    def sample_batches(
        self, actor: Actor, batch_count: int, group_sizes: Collection[int]
    ) -> Iterator[BatchesByGroupSize]:
        """Yield `batch_count` independent samples, whose batches share their action noise."""
        for start in range(0, batch_count, self.batches_per_rollout):
            count = min(self.batches_per_rollout, batch_count - start)
            key = self.get_key(ROLLOUT_KEY_INDEX + self.sampled_count)
            request = RolloutRequest(actor, key, range(count * self.N))
            rollouts = {
                size: self.learner.sampler.sample_batch(request._replace(group_size=size)).batch
                for size in group_sizes
            }
            for index in range(count):
                selected = np.arange(count * self.N) // self.N == index
                yield {size: x.select_trajectories(selected) for size, x in rollouts.items()}
                self.sampled_count += 1
                self.on_progress(self.sampled_count / self.total_count)


def compare_conditions(
    learner: Learner, checkpoint: Checkpoint, batch_count: int | None, on_progress: ProgressCallback
) -> dict[str, Any]:
    """Return the statistics of each condition's gradient, one policy step after `checkpoint`."""
    group_size = get_shared_group_size(learner.config.K)
    N = max(compute_batch_episode_count(learner, checkpoint), MIN_EPISODE_COUNT)
    N = math.ceil(N / group_size) * group_size
    batch_step_count = N * checkpoint.lengths.last_mean
    B = batch_count or int(np.clip(MEASURED_STEP_COUNT / batch_step_count, 10, 200))
    warmup_count = min(B + 1, MAX_WARMUP_BATCHES)
    batches_per_rollout = max(1, int(STEPS_PER_ROLLOUT / batch_step_count))
    source = BatchSource(learner, N, batches_per_rollout, warmup_count + 2 * B, on_progress)

    conditions, actor, step_kl = _update_after_warmup(source, checkpoint, warmup_count)
    references, control = _sample_references(source, actor, conditions["lagged"], B)
    samples = _sample_gradients(source, actor, conditions, control, B)
    halves, reference = (references[i::2].mean(0) for i in (0, 1)), references.mean(0)
    return {
        "trajectories": N,
        "batches": B,
        "step_kl": step_kl,
        "reference_agreement": float(compute_cosine(*halves)),
        "estimators": {
            name: summarize_gradients(x, samples["lagged"], reference)
            for name, x in samples.items()
        },
    }


def _update_after_warmup(
    source: BatchSource, checkpoint: Checkpoint, batch_count: int
) -> tuple[dict[str, Condition], Actor, float]:
    """Fit every condition, and apply the run's update to the last batch, so the fits are stale.

    Returns:
        The fitted conditions, the updated actor, and the KL divergence of the update.
    """
    learner, actor, key = source.learner, checkpoint.actor, source.get_key(INIT_KEY_INDEX)
    conditions = build_conditions(build_estimator(learner, checkpoint), actor.spaces.obs_size, key)
    group_sizes = sorted({x.group_size for x in conditions.values()})
    for batches in source.sample_batches(actor, batch_count - 1, group_sizes):
        conditions = {name: x.fit_baselines(batches) for name, x in conditions.items()}
    (last_batches,) = source.sample_batches(actor, 1, group_sizes)
    estimator, states, group_size = conditions[get_condition_name(learner.config)]
    updater = replace(build_updater(learner, checkpoint), estimator=estimator)
    rng = source.get_key(UPDATE_KEY_INDEX).make_rng()
    update = updater.update_policy(
        actor.theta, states, last_batches[group_size], rng, get_fold_map(learner)
    )
    conditions = {name: x.fit_baselines(last_batches) for name, x in conditions.items()}
    return conditions, replace(actor, theta=update.theta), update.kl


def _sample_references(
    source: BatchSource, actor: Actor, lagged: Condition, batch_count: int
) -> tuple[Array, Condition]:
    """Return unbiased gradients (batch_count, P), and the control fitted on the same batches."""
    control, gradients = lagged._replace(estimator=remove_bias_options(lagged.estimator)), []
    for batches in source.sample_batches(actor, batch_count, group_sizes=[1]):
        estimate = control.estimate_advantages(batches)
        control = control._replace(states=estimate.states)
        gradients.append(Surrogate(actor.policy, actor.theta, batches[1], estimate.A).gradient())
    return np.array(gradients, float), control


def _sample_gradients(
    source: BatchSource,
    actor: Actor,
    conditions: Mapping[str, Condition],
    control: Condition,
    batch_count: int,
) -> dict[str, GradientSamples]:
    """Evaluate `conditions` and `control` on the same batches, with fixed baseline states."""
    group_sizes = sorted({x.group_size for x in conditions.values()})
    controls = [control._replace(group_size=size) for size in group_sizes]
    evaluate = partial(_evaluate_conditions, actor, [*conditions.values(), *controls])
    samples = source.sample_batches(actor, batch_count, group_sizes)
    results: list[tuple[Array, Array]] = []
    # Sampling also uses the worker pool, so it must not run inside the pool's map.
    for chunk in batched(samples, 2 * source.learner.pool.count, strict=False):
        results += get_fold_map(source.learner)(evaluate, chunk)
    g, explained = (np.stack(x, axis=1, dtype=float) for x in zip(*results))
    control_gradients = dict(zip(group_sizes, g[len(conditions) :]))
    return {
        name: GradientSamples(g[i], control_gradients[condition.group_size], explained[i])
        for i, (name, condition) in enumerate(conditions.items())
    }


def _evaluate_conditions(
    actor: Actor, conditions: list[Condition], batches: BatchesByGroupSize
) -> tuple[Array, Array]:
    """Return the gradients (conditions, P) and the explained variances (conditions, 2)."""
    gradients, explained = [], []
    for condition in conditions:
        estimate, batch = condition.estimate_advantages(batches), batches[condition.group_size]
        gradients.append(Surrogate(actor.policy, actor.theta, batch, estimate.A).gradient())
        explained.append((estimate.explained_variance, estimate.explained_variance_train))
    return np.array(gradients), np.array(explained)
