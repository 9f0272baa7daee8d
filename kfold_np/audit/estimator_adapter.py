"""Adapting a user's function, baseline or regressor to a validated advantage function."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from kfold_np.audit.mdp import BUILT_IN, MDP, make_mdp
from kfold_np.audit.moments import AdvantageFunction
from kfold_np.config.hyperparameters import DEFAULTS
from kfold_np.config.task_defaults import TaskProperties, compute_task_defaults
from kfold_np.core.baselines import Baseline, BaselineState
from kfold_np.core.batch import Batch
from kfold_np.core.crossfit import AdvantageEstimator
from kfold_np.errors import InputError
from kfold_np.numerics import Array
from kfold_np.plugins.loading import load_advantage_function, load_baseline
from kfold_np.plugins.validation import validate_per_step_array
from kfold_np.utils.imports import get_parameters

BATCH_FIELDS = ("obs", "actions", "rewards", "lengths", "last_obs", "terminated", "t")
MAX_CACHED_FITS = 2000
MIN_TRAINING_ROWS = 16  # Many regressors reject a smaller training set.


class EstimatorError(InputError):
    """The function under test failed on one batch."""


@dataclass(frozen=True)
class _CachedBaseline:
    """Caches the fit of each distinct training set. All fits start from the same state."""

    baseline: Baseline
    min_row_count: int  # The training rows are repeated up to this row count.
    fits: dict[bytes, BaselineState] = field(default_factory=dict)

    def init(self, obs_size: int, rng: np.random.Generator) -> BaselineState:
        return self.baseline.init(obs_size, rng)

    def fit(self, state: BaselineState, obs: Array, t: Array, G: Array) -> BaselineState:
        key = obs.tobytes() + t.tobytes() + G.tobytes()
        if key not in self.fits:
            if len(self.fits) == MAX_CACHED_FITS:
                self.fits.clear()
            rows = np.tile(np.arange(len(t)), -(-self.min_row_count // len(t)))
            self.fits[key] = self.baseline.fit(state, obs[rows], t[rows], G[rows])
        return self.fits[key]

    def predict(self, state: BaselineState, obs: Array, t: Array) -> Array:
        return self.baseline.predict(state, obs, t)


def is_baseline(plugin: Any) -> bool:
    """Return whether `plugin` is a baseline or a regressor, or constructs one when it is called."""
    if isinstance(getattr(plugin, "func", plugin), type) or hasattr(plugin, "fit"):
        return True
    # A plugin without parameters cannot accept a batch.
    if not callable(plugin) or not get_parameters(plugin):
        return True
    try:
        _construct_baseline(plugin, make_mdp(BUILT_IN))
    except Exception:  # An advantage function called without a batch may raise any exception.
        return False
    return True


def takes_generator(function: Any) -> bool:
    return callable(function) and any(p.name == "rng" for p in get_parameters(function))


def bind_generator(function: Callable[..., Any]) -> Callable[..., Any]:
    """Pass one generator to all calls of `function`, if it has a parameter `rng`."""
    return (
        partial(function, rng=np.random.default_rng(1)) if takes_generator(function) else function
    )


def build_advantage_function(plugin: Any, mdp: MDP, cross_fit: bool) -> AdvantageFunction:
    if cross_fit:
        return validate_estimator(
            build_cross_fitting_estimator(plugin, mdp, MIN_TRAINING_ROWS, K=2)
        )
    return validate_estimator(load_advantage_function(plugin, DEFAULTS)(_get_settings(mdp)))


def build_cross_fitting_estimator(
    plugin: Any, mdp: MDP, min_row_count: int = 1, **options: Any
) -> AdvantageFunction:
    """Return training's advantage function with `plugin` as the baseline, reset for each batch.

    `options` are the arguments of `AdvantageEstimator`.
    """
    try:
        baseline = _CachedBaseline(_construct_baseline(plugin, mdp), min_row_count)
        state = baseline.init(len(mdp.start), np.random.default_rng(0))
    except InputError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise InputError(f"constructing the baseline raised {cause}") from error
    estimator = AdvantageEstimator(baseline, gamma=mdp.gamma, discount_weighting=True, **options)
    return lambda batch: estimator.cross_fit([state] * estimator.K, batch).A


def validate_estimator(function: Callable[[Batch], Any]) -> AdvantageFunction:
    """Wrap `function` to require a finite weight for each step, and an unmodified batch."""

    def compute_advantages(batch: Batch) -> Array:
        contents = [getattr(batch, name).tobytes() for name in BATCH_FIELDS]
        try:
            # A 0/0 is an error only if the NaN propagates to the result.
            with np.errstate(all="ignore"):
                result = function(batch)
            if not isinstance(result, np.ndarray) and hasattr(result, "tolist"):
                # `tolist` supports tensors on any device, including those that require gradients.
                result = result.tolist()
            A = validate_per_step_array(result, len(batch.t), "the estimator")
        except InputError as error:
            raise EstimatorError(f"{error}, {_describe_batch(batch)}") from error
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise EstimatorError(
                f"the estimator raised {cause}, {_describe_batch(batch)}"
            ) from error
        for name, content in zip(BATCH_FIELDS, contents):
            if getattr(batch, name).tobytes() != content:
                raise InputError(f"the estimator modified batch.{name} in place: modify a copy")
        return A

    return compute_advantages


def _get_settings(mdp: MDP) -> dict[str, Any]:
    """Return the settings that a plugin may request by parameter name, as in training."""
    task_defaults = compute_task_defaults(TaskProperties("", 0, None, mdp.horizon), DEFAULTS["K"])
    return DEFAULTS | task_defaults | {"gamma": mdp.gamma, "horizon": mdp.horizon}


def _construct_baseline(plugin: Any, mdp: MDP) -> Baseline:
    return load_baseline(plugin, DEFAULTS)(_get_settings(mdp), mdp.horizon)


def _describe_batch(batch: Batch) -> str:
    returns = ", ".join(f"{R:.4g}" for R in batch.total_rewards())
    return f"on a batch with lengths {batch.lengths.tolist()} and returns [{returns}]"
