"""The adapter from a scikit-learn-style regressor to a `Baseline`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from kfold_np.core.baselines import BaselineState, append_time_feature
from kfold_np.errors import InputError
from kfold_np.numerics import Array


class _FittedState(dict[str, Array]):
    """A state with its fitted model attached. A checkpoint stores only the arrays."""

    model: Any = None

    def __deepcopy__(self, memo: Any) -> _FittedState:
        return self  # `fit` never mutates the state, and copying a large model is expensive.


@dataclass(frozen=True)
class RegressorBaseline:
    """Each fit trains a new regressor on the inputs X = (s, t/time_scale).

    A model cannot be stored without pickle. With `store_training_data`, the state holds X and G
    instead, from which a resumed run refits an identical model.
    """

    make_regressor: Callable[[], Any]
    time_scale: float
    store_training_data: bool

    def init(self, obs_size: int, rng: np.random.Generator) -> BaselineState:
        return {"seed": np.asarray(rng.integers(2**31))}

    def fit(self, state: BaselineState, obs: Array, t: Array, G: Array) -> BaselineState:
        X = append_time_feature(obs, t, self.time_scale)
        fitted = _FittedState(seed=state["seed"])
        if self.store_training_data:
            fitted |= {"X": X, "G": G}
        fitted.model = self._fit_model(int(state["seed"]), X, G)
        return fitted

    def predict(self, state: BaselineState, obs: Array, t: Array) -> Array:
        model = getattr(state, "model", None)
        if model is None and "X" in state:
            model = self._fit_model(int(state["seed"]), state["X"], state["G"])
        if model is None:
            return np.zeros(len(t))
        return np.ravel(model.predict(append_time_feature(obs, t, self.time_scale)))

    def _fit_model(self, seed: int, X: Array, G: Array) -> Any:
        model = self.make_regressor()
        if hasattr(model, "get_params"):
            for name, value in model.get_params().items():
                if name.endswith("random_state") and value is None:
                    model.set_params(**{name: seed})
        try:
            with _seed_global_rng(seed):  # For objects without get_params, such as a KFold.
                model.fit(X.copy(), G.copy())
        except ValueError as error:  # scikit-learn validates hyperparameters only in `fit`.
            raise InputError(f"cannot fit the regressor {type(model).__name__}: {error}") from error
        return model


def make_regressor_factory(construct: Callable[[], Any], prototype: Any) -> Callable[[], Any]:
    """Return a factory of independent regressors. `prototype` is a result of `construct`."""
    if hasattr(prototype, "__sklearn_clone__"):  # Discards fitted state, like `sklearn.base.clone`.
        return lambda: construct().__sklearn_clone__()
    if construct() is not prototype:
        return construct

    def copy_regressor() -> Any:
        try:
            return deepcopy(prototype)
        except Exception as error:
            raise InputError(
                f"cannot copy the regressor {type(prototype).__name__} ({error}): "
                "pass a function that returns a new one"
            ) from error

    return copy_regressor


@contextmanager
def _seed_global_rng(seed: int) -> Iterator[None]:
    """Seed NumPy's global generator, which scikit-learn uses for random_state=None."""
    previous_state = np.random.get_state()  # noqa: NPY002
    np.random.seed(seed)  # noqa: NPY002
    try:
        yield
    finally:
        np.random.set_state(previous_state)  # noqa: NPY002
