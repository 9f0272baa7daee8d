"""Constructing the objects of `core` from a run's settings, at a given point of its schedules."""

import math
from dataclasses import replace
from functools import partial

from kfold_np.config.hyperparameters import OPTIONS
from kfold_np.config.settings import ResolvedConfig, Settings
from kfold_np.core.baselines import BaselineState
from kfold_np.core.crossfit import AdvantageEstimator
from kfold_np.core.kfold import AdvantageSource, KFoldUpdater
from kfold_np.envs.checks import MAX_EPISODE_STEPS
from kfold_np.numerics import Map
from kfold_np.numerics.blocks import evaluate_in_blocks
from kfold_np.plugins.validation import FunctionAdvantageSource
from kfold_np.sampling.random_streams import RandomKey, RandomStream
from kfold_np.storage.checkpoint import Checkpoint
from kfold_np.training.learner import Learner


def get_scheduled_settings(learner: Learner, step_count: int) -> Settings:
    """Return the settings that plugins receive, with δ and the learning rates annealed."""
    config, settings = learner.config, learner.config.to_dict()
    factor = 1 - (1 - config.anneal_to) * min(step_count / config.anneal_steps, 1)
    for name, value in settings.items():
        if OPTIONS[name].annealed and value is not None:
            settings[name] = factor * value
    return settings | {"horizon": learner.task.horizon or MAX_EPISODE_STEPS}


def compute_std_decay(config: ResolvedConfig, first_step: int, last_step: int) -> float:
    """Return σ's decay factor from `first_step` to `last_step`. A run's product is `narrow_to`."""
    start, end = (min(max(n / config.anneal_steps, 0.5), 1) for n in (first_step, last_step))
    return config.narrow_to ** (2 * (end - start))


def get_fold_map(learner: Learner) -> Map:
    """Return the `map` over folds. A user's plugin runs only in the calling process."""
    return map if learner.plugins.user_names else learner.pool.map


def build_estimator(learner: Learner, checkpoint: Checkpoint) -> AdvantageEstimator:
    config, earlier = learner.config, checkpoint.earlier
    if config.baseline not in ("mlp", "linear") or "baseline" in learner.plugins.user_names:
        # Baselines other than the built-in `mlp` and `linear` are fitted to uncentered returns.
        earlier = earlier._replace(fixed_length=0)
    # Bootstrapped returns are independent of the remaining time, so `time_scale` = ∞ zeroes t.
    time_scale = (
        math.inf if config.bootstrap else learner.task.horizon or checkpoint.lengths.last_mean
    )
    settings = get_scheduled_settings(learner, checkpoint.step_count)
    return AdvantageEstimator(
        learner.plugins.build_baseline(settings, time_scale),
        K=config.K,
        gamma=config.gamma,
        discount_weighting=config.discount_weighting,
        earlier=earlier,
        gae_lambda=config.gae_lambda,
        bootstrap=config.bootstrap,
        center=config.center,
        whiten=config.whiten,
        same_batch=config.same_batch,
    )


def build_updater(learner: Learner, checkpoint: Checkpoint) -> KFoldUpdater:
    config, plugins, policy = learner.config, learner.plugins, checkpoint.actor.policy
    settings = get_scheduled_settings(learner, checkpoint.step_count)
    estimator: AdvantageSource
    if plugins.build_advantage_function:
        function = plugins.build_advantage_function(settings)
        estimator = FunctionAdvantageSource(function, plugins.user_names["advantages"], config.K)
    else:
        estimator = build_estimator(learner, checkpoint)
    evaluator = partial(evaluate_in_blocks, map=learner.pool.thread_map)
    return KFoldUpdater(
        policy=replace(policy, net=replace(policy.net, evaluator=evaluator)),
        estimator=estimator,
        rule=plugins.build_rule(settings),
        # Both methods are equivalent at K = 1.
        method=config.method if config.K > 1 else "gradients",
        target_kl=settings["max_kl"] if config.match_kl else None,
    )


def init_baseline_states(learner: Learner) -> list[BaselineState]:
    baseline = learner.plugins.build_baseline(get_scheduled_settings(learner, 0), 1)
    key, obs_size = (
        RandomKey(learner.config.seed, RandomStream.INIT, 1),
        learner.task.spaces.obs_size,
    )
    return [baseline.init(obs_size, key.make_rng(k)) for k in range(learner.config.K)]
