"""Input scaling for a baseline, with statistics that exclude its held-out fold."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kfold_np.core.baselines import Baseline, BaselineState
from kfold_np.core.normalizer import Normalizer, compute_trajectory_moments
from kfold_np.numerics import Array


class _InputScales(NamedTuple):
    normalizer: Normalizer
    max_t: float

    def scale_inputs(self, x: Array) -> tuple[Array, Array]:
        """Return the standardized observations (n, d), and min(t/max_t, 1), (n,)."""
        return self.normalizer(x[:, :-1]).astype(x.dtype), np.minimum(x[:, -1] / self.max_t, 1)


@dataclass(frozen=True)
class StandardizedBaseline:
    """Wraps a baseline, and scales its inputs by running statistics of its training data.

    The inputs are x = (s, t), (n, d + 1). The argument `t` is ignored: it restarts at 0 in each
    buffer, whereas the last column of x includes an episode's steps in earlier buffers.
    """

    inner: Baseline

    def init(self, obs_size: int, rng: np.random.Generator) -> BaselineState:
        scales = _InputScales(Normalizer.create_identity(obs_size), max_t=1.0)
        return _create_state(self.inner.init(obs_size, rng), scales)

    def fit(self, state: dict[str, Any], x: Array, t: Array, G: Array) -> BaselineState:
        normalizer, max_t = state["scales"]
        moments = compute_trajectory_moments(x[:, :-1].astype(float), np.array([len(x)]))
        scales = _InputScales(normalizer.merge_moments(*moments), max(max_t, float(x[:, -1].max())))
        return _create_state(self.inner.fit(state["inner"], *scales.scale_inputs(x), G), scales)

    def predict(self, state: dict[str, Any], x: Array, t: Array) -> Array:
        return self.inner.predict(state["inner"], *state["scales"].scale_inputs(x))


def _create_state(inner: BaselineState, scales: _InputScales) -> dict[str, Any]:
    return {"inner": inner, "scales": scales}
