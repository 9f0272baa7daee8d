"""One iteration of training: choose N, sample, update the policy, then update the statistics."""

import math
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np

from kfold_np.config.settings import ResolvedConfig
from kfold_np.core.batch import Batch
from kfold_np.core.batch_sizing import choose_episode_count
from kfold_np.core.crossfit import EarlierBatches
from kfold_np.core.normalizer import compensate_mean_shift
from kfold_np.envs.backend import compute_success_rate, count_diverged
from kfold_np.errors import RunError
from kfold_np.sampling.random_streams import RandomKey, RandomStream
from kfold_np.sampling.rollout import RolloutRequest
from kfold_np.storage.checkpoint import Checkpoint
from kfold_np.training.builders import build_updater, compute_std_decay, get_fold_map
from kfold_np.training.learner import Learner, check_memory


def run_iteration(learner: Learner, previous: Checkpoint) -> tuple[Checkpoint, dict[str, Any]]:
    """Return the next checkpoint, and its row of progress.csv."""
    config, iteration, actor = learner.config, previous.iteration + 1, previous.actor
    start_time = perf_counter()
    N = compute_batch_episode_count(learner, previous)
    key = RandomKey(config.seed, RandomStream.SAMPLE, iteration)
    group_size = get_group_size(config)
    rollouts = learner.sampler.sample_batch(
        RolloutRequest(actor, key, range(N), group_size=group_size)
    )
    batch, sampling_end_time = rollouts.batch, perf_counter()

    rng = RandomKey(config.seed, RandomStream.UPDATE, iteration).make_rng()
    updater = build_updater(learner, previous)
    update = updater.update_policy(
        actor.theta, previous.baseline_states, batch, rng, get_fold_map(learner)
    )
    step_count = previous.step_count + len(batch.obs)
    std_decay = compute_std_decay(config, previous.step_count, step_count)
    theta = actor.policy.interpolate_log_std(actor.theta, update.theta, config.std_rate, std_decay)

    # Merge the statistics after the policy update, which requires the normalizer used for sampling.
    normalizer = actor.normalizer.merge_moments(*rollouts.obs_moments)
    if not (np.isfinite(update.estimate.A).all() and np.isfinite(normalizer.var).all()):
        raise RunError(f"non-finite advantages or observation statistics in iteration {iteration}")
    theta = compensate_mean_shift(actor.policy.net, theta, actor.normalizer, normalizer)
    actor = replace(actor, theta=theta, normalizer=normalizer)
    lengths, returns = previous.lengths.append_batch(N, batch.lengths.mean()), batch.total_rewards()
    earlier = _summarize_batch(previous.earlier, batch, update.estimate.seed_correlation)
    return Checkpoint(iteration, step_count, lengths, actor, update.estimate.states, earlier), {
        "iteration": iteration,
        "steps": step_count,
        "episodes": N,
        "groups": N // group_size,
        "return_mean": float(returns.mean()),
        "return_std": float(returns.std()),
        "length_mean": float(lengths.last_mean),
        "success_rate": compute_success_rate(rollouts.infos),
        "kl": update.kl,
        "entropy": update.entropy,
        "explained_variance": update.estimate.explained_variance,
        "explained_variance_train": update.estimate.explained_variance_train,
        "seed_correlation": update.estimate.seed_correlation,
        "diverged": count_diverged(rollouts.infos),
        "sample_seconds": round(sampling_end_time - start_time, 4),
        "update_seconds": round(perf_counter() - sampling_end_time, 4),
        "note": update.note,
    }


def compute_batch_episode_count(learner: Learner, previous: Checkpoint) -> int:
    config, lengths = learner.config, previous.lengths
    mean_length = lengths.predict_mean_length(learner.task.horizon or math.inf, previous.iteration)
    N = choose_episode_count(
        lengths,
        mean_length,
        config.batch_size,
        max(config.K, config.min_episodes),
        get_group_size(config),
    )
    check_memory(config, learner.task, N * lengths.last_mean)
    return N


def get_group_size(config: ResolvedConfig) -> int:
    """Return the episode count per shared seed. Each fold contains one episode per group of K."""
    return config.K if config.shared_seeds else 1


def _summarize_batch(
    earlier: EarlierBatches, batch: Batch, seed_correlation: float
) -> EarlierBatches:
    fixed_length = earlier.fixed_length if (batch.lengths == earlier.fixed_length).all() else 0
    return EarlierBatches(fixed_length, batch.rewards.mean(), np.nan_to_num(seed_correlation))
