"""The adapter from a rollout buffer to training's `AdvantageEstimator.cross_fit`."""

import re
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kfold_np.config.hyperparameters import DEFAULTS, OPTIONS
from kfold_np.core.batch import Batch
from kfold_np.core.crossfit import AdvantageEstimator, EarlierBatches
from kfold_np.errors import InputError
from kfold_np.numerics import Array
from kfold_np.plugins.loading import load_baseline
from kfold_np.rollout_advantages.buffer import (
    BufferLayout,
    gather_last_values,
    gather_truncation_values,
    parse_layout,
)
from kfold_np.rollout_advantages.folds import partition_episodes
from kfold_np.rollout_advantages.history import HISTORY_KEY, Settings, create_history, load_history
from kfold_np.rollout_advantages.standardized_baseline import StandardizedBaseline
from kfold_np.rollout_advantages.validation import (
    Observations,
    parse_array,
    parse_observations,
    require_finite,
)
from kfold_np.utils.cpu import limit_blas_threads
from kfold_np.utils.parsing import parse_value

# Training's 10 Adam steps per fit require a warm start. Without `memory`, there is only one fit.
MLP_SETTINGS = {
    "baseline_steps": 50,
    "baseline_minibatch": 256,
    "baseline_lr": 0.01,
    "baseline_rate": 1,
}


def advantages(
    obs: Observations,
    rewards: ArrayLike,
    dones: ArrayLike,
    *,
    K: int = 4,
    gamma: float = 0.995,
    baseline: Any = "mlp",
    last_values: ArrayLike | None = None,
    truncations: ArrayLike | None = None,
    truncation_values: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    memory: dict[str, Any] | None = None,
    seed: int = 0,
) -> Array:
    """Aₜ = Gₜ − b(sₜ, t), where the baseline b is fitted on the folds that exclude step t.

    The buffer has T rows and E environment columns. For one environment, E can be omitted.

    Args:
        obs: the observation before each action, (T, E, …), or a dictionary of such arrays.
        rewards: the reward of each step, (T, E).
        dones: (T, E), True at the last step of an episode, also at a time limit.
        K: the number of folds.
        gamma: the discount factor γ.
        baseline: "mlp", "linear", "constant", "none", or a regressor with fit and predict.
        last_values: (E,), the value of the observation after the last row. It is required if an
            episode is incomplete, and adds bias unless it is exact.
        truncations: (T, E), True where a time limit ends an episode that has not terminated.
        truncation_values: (T, E), the value of the episode's final observation at each truncation.
        mask: (T, E), False at rows between episodes, such as reset rows and padding.
        groups: integers (T, E) or (E,), equal for episodes with the same environment seed. The
            baseline then includes the residuals of a group's episodes in the other folds.
        memory: the same dictionary at every call, initially empty. It warm-starts the baselines,
            and keeps an incomplete episode in its fold.
        seed: the seed of the baselines' initialization.

    Returns:
        A, with the shape of `rewards`. It is 0 where `mask` is False.
    """
    K = parse_value("K", OPTIONS["K"].parser, K)
    gamma = parse_value("gamma", OPTIONS["gamma"].parser, gamma)
    rng, rewards = _create_rng(seed), parse_array("rewards", rewards)
    layout = parse_layout(rewards.shape, dones, mask)
    obs = require_finite("obs", layout.gather_steps(parse_observations(obs, layout.shape)))
    # Bootstrapping: rₜ + γ V(sₜ₊₁) replaces the last reward of an episode that has not terminated.
    next_values = gather_last_values(layout, last_values)
    next_values += gather_truncation_values(layout, truncations, truncation_values)
    rewards = require_finite("rewards", layout.gather_steps(rewards)) + gamma * next_values

    if memory is None:
        K = _limit_fold_count(K, episode_count=len(layout.lengths))
    standardized = _build_baseline(baseline, K, gamma)
    settings = Settings(K, gamma, _describe_baseline(baseline), layout.env_count, obs.shape[1])
    history = load_history(memory, settings) or create_history(
        settings, [standardized.init(obs.shape[1], child) for child in rng.spawn(K)]
    )
    folds, groups = partition_episodes(layout, history, groups)
    batch = _build_batch(layout, obs, rewards, history.get_start_steps(layout), groups)
    earlier = EarlierBatches(seed_correlation=history.seed_correlation)
    estimator = AdvantageEstimator(standardized, K, gamma, earlier=earlier)
    with limit_blas_threads():  # On a busy machine, BLAS threads make small products slower.
        estimate = estimator.cross_fit(history.states, batch, folds=[folds == k for k in range(K)])
    A = require_finite("the returns and the baseline's predictions", estimate.A)
    if memory is not None:
        memory[HISTORY_KEY] = history.record_buffer(layout, folds, estimate)
    return layout.scatter_steps(A)


def _create_rng(seed: int) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except TypeError, ValueError:
        raise InputError(f"seed must be a non-negative integer, got {seed!r:.60}") from None


def _limit_fold_count(K: int, episode_count: int) -> int:
    """Limit `K` by `episode_count`. Without `memory`, at least two folds must be nonempty."""
    if min(K, episode_count) < 2:
        raise InputError(
            f"expected K >= 2 and at least 2 episodes, got K={K} and {episode_count} episode(s): "
            "pass the same dictionary as memory= at every call to use the earlier calls' fits"
        )
    return min(K, episode_count)


def _build_baseline(baseline: Any, K: int, gamma: float) -> StandardizedBaseline:
    """Build `baseline` with a horizon and time scale of 1, since t is scaled to [0, 1]."""
    settings = DEFAULTS | MLP_SETTINGS | {"K": K, "gamma": gamma, "horizon": 1.0}
    return StandardizedBaseline(load_baseline(baseline, settings)(settings, 1.0))


def _describe_baseline(baseline: Any) -> str:
    """Return the repr of `baseline` without memory addresses, which may differ between calls."""
    return re.sub(r" at 0x\w+", "", repr(baseline))


def _build_batch(
    layout: BufferLayout, obs: Array, rewards: Array, start_steps: Array, groups: Array | None
) -> Batch:
    """Build a batch, appending to `obs` (n, d) each step's time index plus `start_steps` (N,)."""
    n, N, lengths = len(rewards), len(layout.lengths), layout.lengths
    t = np.arange(n) + (start_steps - (lengths.cumsum() - lengths)).repeat(lengths)
    return Batch(
        obs=np.concatenate([obs, t[:, None]], axis=1, dtype=obs.dtype),
        actions=np.empty((n, 0)),  # A baseline does not depend on the actions.
        rewards=rewards,
        lengths=lengths,
        last_obs=np.empty((N, 0)),
        terminated=np.ones(N, bool),  # `rewards` already includes the bootstrap values.
        groups=groups,
    )
