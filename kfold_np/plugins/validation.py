"""Wrappers that check a plugin's results against the assumptions of `core`."""

from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from kfold_np.core.baselines import Baseline, BaselineState
from kfold_np.core.batch import Batch
from kfold_np.core.crossfit import AdvantageEstimate, zero_rounding_errors
from kfold_np.core.steps import Step, StepRule
from kfold_np.core.surrogate import Surrogate
from kfold_np.errors import InputError
from kfold_np.numerics import Array, Map

REFERENCE_ROW_COUNT = 64


class ValidatedBaseline:
    """Rejects a baseline whose `fit` changes another state's predictions (shared mutable state)."""

    def __init__(self, baseline: Baseline, name: str) -> None:
        self.baseline, self.name = baseline, name
        self.reference_inputs: tuple[BaselineState, Array, Array] | None = None

    def init(self, obs_size: int, rng: np.random.Generator) -> BaselineState:
        return self._validate_state(self.baseline.init(obs_size, rng))

    def fit(self, state: BaselineState, obs: Array, t: Array, G: Array) -> BaselineState:
        expected = self._predict_reference_rows()
        fitted = self.baseline.fit(deepcopy(state), obs.copy(), t.copy(), G.copy())
        if not np.allclose(expected, self._predict_reference_rows(), rtol=1e-6, atol=0):
            raise InputError(
                f"fitting {self.name} changed the predictions of another state, so folds would "
                "share a model: store the model in the dictionary that fit returns, not on self or "
                "in a global, or implement fit(X, y) and predict(X); predict must be deterministic"
            )
        return self._validate_state(fitted)

    def predict(self, state: BaselineState, obs: Array, t: Array) -> Array:
        self.reference_inputs = state, obs[:REFERENCE_ROW_COUNT], t[:REFERENCE_ROW_COUNT]
        b = self.baseline.predict(state, obs.copy(), t.copy())
        return validate_per_step_array(b, len(t), f"predict of {self.name}")

    def _predict_reference_rows(self) -> Array:
        """Predict again for the first input rows of the most recent `predict` call."""
        inputs = self.reference_inputs
        return np.array(self.baseline.predict(*inputs) if inputs else [], float)

    def _validate_state(self, state: BaselineState) -> BaselineState:
        """Require that `state` maps strings to numeric arrays, as a checkpoint stores them."""
        with suppress(AttributeError, ValueError):
            if all(isinstance(k, str) and np.asarray(x).dtype != object for k, x in state.items()):
                return state
        raise InputError(
            f"init and fit of {self.name} must return a dictionary of numeric arrays with string "
            f"keys, got {state!r:.60}"
        )


def validate_per_step_array(values: Any, step_count: int, source: str) -> Array:
    """Return `values` as finite floats (step_count,)."""
    array = _convert_to_vector(values, step_count, source)
    if not np.isfinite(array).all():
        raise InputError(f"{source} returned a non-finite value, {array[~np.isfinite(array)][0]}")
    return array


def call_validated_rule(rule: StepRule, name: str, L: Surrogate, rng: np.random.Generator) -> Step:
    theta = L.theta
    # In-place mutations, such as `L.theta += …`, must not affect the other folds or the log.
    L.theta, L.batch = theta.copy(), deepcopy(L.batch)
    step = rule(L, rng)
    if not isinstance(step, Step):
        raise InputError(f"{name} returned {type(step).__name__}, expected a Step")
    with np.errstate(over="ignore"):  # An overflow to infinity is rejected below.
        new_theta = _convert_to_vector(step.theta, len(theta), name).astype(theta.dtype)
    if np.isfinite(new_theta).all():
        return Step(new_theta, str(step.note or ""))
    if not L.A.any():  # A rule that normalizes the gradient computes 0/0 here.
        return Step(theta, "zero gradient")
    raise InputError(f"{name} returned a Step whose theta is non-finite")


def _convert_to_vector(values: Any, size: int, source: str) -> Array:
    """Return `values` as floats (size,). Any other shape would broadcast silently."""
    try:
        array = np.array(values, float)
    except TypeError, ValueError:
        raise InputError(f"{source} returned {type(values).__name__}, expected numbers") from None
    if array.shape != (size,):
        raise InputError(f"{source} returned shape {array.shape}, expected {(size,)}")
    return array


@dataclass(frozen=True)
class FunctionAdvantageSource:
    """A user's advantage function as an `AdvantageSource`. K steps are still averaged."""

    function: Callable[[Batch], Any]
    name: str
    K: int

    def cross_fit(self, states: list[BaselineState], batch: Batch, map: Map) -> AdvantageEstimate:
        A = self.function(deepcopy(batch))  # The step requires the unmodified batch.
        A = validate_per_step_array(A, len(batch.t), f"the advantage function {self.name}")
        return AdvantageEstimate(
            zero_rounding_errors(A, batch.total_rewards()), states, np.nan, np.nan
        )
