"""The interface of a baseline (a value function), and the poster's Gaussian MLP."""

import math
from dataclasses import dataclass
from itertools import cycle, islice
from typing import NamedTuple, Protocol

import numpy as np

from kfold_np.core.gaussian import Gaussian
from kfold_np.numerics import Array
from kfold_np.numerics.adam import Adam
from kfold_np.numerics.mlp import MLP, Evaluator, ForwardPass

BaselineState = dict[str, Array]
MIN_LOG_SIGMA = -3.0  # Without a lower bound, a perfect fit drives σ to 0 and the gradient to ∞.


class Baseline(Protocol):
    """b(s, t). All learned parameters are in a `BaselineState`, so folds share no state.

    obs is (n, d), and the time steps t and returns G are (n,). Row i of the result of `predict`,
    (n,), may depend only on row i of its inputs.
    """

    def init(self, obs_size: int, rng: np.random.Generator) -> BaselineState: ...
    def fit(self, state: BaselineState, obs: Array, t: Array, G: Array) -> BaselineState: ...
    def predict(self, state: BaselineState, obs: Array, t: Array) -> Array: ...


class MLPState(NamedTuple):
    """The entries of an `MLPBaseline`'s state. Checkpoints store them under these names."""

    w: Array  # The network's weights, then log σ.
    m: Array  # Adam's first moment.
    v: Array  # Adam's second moment.
    fits: Array  # The number of previous fits.
    shift: Array  # `shift` and `scale` convert the network's output to the units of G.
    scale: Array


@dataclass(frozen=True)
class MLPBaseline:
    """b = shift + scale · MLP(s, time input), a Gaussian's mean by maximum likelihood."""

    time_scale: float
    hidden_sizes: tuple[int, ...]
    step_count: int  # Adam steps per fit.
    learning_rate: float
    minibatch_size: int | None  # The maximum rows per Adam step. None uses all rows.
    retained_fraction: float = 1.0  # The fraction of a fit's change in the weights that is kept.
    gamma: float = 1.0  # γ, if episodes are truncated at t = `time_scale`.
    evaluator: Evaluator = ForwardPass

    def build_network(self, obs_size: int) -> MLP:
        return MLP((obs_size + 1, *self.hidden_sizes, 1), len(self.hidden_sizes), self.evaluator)

    def init(self, obs_size: int, rng: np.random.Generator) -> BaselineState:
        w = np.append(self.build_network(obs_size).init_weights(rng, output_scale=0.1), 0.0)
        zero = np.zeros(())
        return MLPState(w, m=0 * w, v=0 * w, fits=zero, shift=zero, scale=zero)._asdict()

    def fit(self, state: BaselineState, obs: Array, t: Array, G: Array) -> BaselineState:
        """Continue Adam from `state`, then set the shift so that mean(G − b) = 0 on a minibatch."""
        old, net = MLPState(**state), self.build_network(obs.shape[1])
        x = self.compute_inputs(obs, t)
        y, scale = standardize_targets(old, G)
        y, w, m, v = (array.astype(x.dtype) for array in (y, old.w, old.m, old.v))
        adam = Adam(m, v, step_count=int(old.fits) * self.step_count)
        minibatches = self.draw_minibatches(len(y), seed=adam.step_count + 1)
        for rows in islice(cycle(minibatches), self.step_count):
            g = compute_likelihood_gradient(net, w, x[rows], y[rows])
            w = w + self.learning_rate * adam.compute_direction(g)
            w[-1] = max(w[-1], MIN_LOG_SIGMA)
        if old.fits:  # A few episodes are easy to overfit, so average with the earlier fits.
            w = w + (1 - self.retained_fraction) * (old.w.astype(w.dtype) - w)
        rows = minibatches[-1]
        shift = np.mean(G[rows] - scale * Gaussian(net, w, x[rows]).mu[:, 0])
        return MLPState(w, adam.m, adam.v, old.fits + 1, shift, scale)._asdict()

    def predict(self, state: BaselineState, obs: Array, t: Array) -> Array:
        fitted, net = MLPState(**state), self.build_network(obs.shape[1])
        x = self.compute_inputs(obs, t)
        return fitted.shift + fitted.scale * Gaussian(net, fitted.w.astype(x.dtype), x).mu[:, 0]

    def compute_inputs(self, obs: Array, t: Array) -> Array:
        """x = (s, t/T + 3 (γ^(T − t) − γ^T)), (n, d + 1), where T = `time_scale`.

        A return falls like 1 − γ^(T − t) before a time limit, too abruptly to learn from t/T.
        """
        x, T = append_time_feature(obs, t, self.time_scale), self.time_scale
        x[:, -1] += 3 * (self.gamma ** np.maximum(T - t, 0) - self.gamma**T)
        return x

    def draw_minibatches(self, n: int, seed: int) -> list[Array]:
        """Return a partition of the n row indices into minibatches of equal sizes.

        The partition is random, because evenly spaced rows would alias with periodic states.
        """
        minibatch_count = math.ceil(n / (self.minibatch_size or n))
        return np.array_split(np.random.default_rng(seed).permutation(n), minibatch_count)


def append_time_feature(obs: Array, t: Array, time_scale: float) -> Array:
    """A baseline's inputs x = (s, t/time_scale), (n, d + 1), from obs (n, d) and t (n,)."""
    return np.concatenate([obs, t[:, None] / time_scale], axis=1, dtype=obs.dtype)


def standardize_targets(old: MLPState, G: Array) -> tuple[Array, Array]:
    """Return the targets y = (G − old.shift)/scale, (n,), and the new scale.

    The scale is a running standard deviation of this baseline's own training returns G (n,).
    An abrupt change of the scale or the shift would invalidate the network's weights.
    """
    centered = G - (G.mean() if old.fits == 0 else old.shift)
    # An arithmetic mean over 10 fits, then a moving average.
    rate = max(0.1, 1 / (float(old.fits) + 1))
    scale = np.sqrt((1 - rate) * old.scale**2 + rate * G.var())
    scale = np.maximum(scale, 1e-3 * np.abs(centered).max())  # |y| ≤ 1,000, even for a constant G.
    return (centered / scale if scale else centered), scale


def compute_likelihood_gradient(net: MLP, w: Array, x: Array, y: Array) -> Array:
    """∇w of the mean of log N(y; MLP(x), σ²), for inputs x (n, d + 1) and targets y (n,).

    It is the mean score of a Gaussian policy whose action is y, and has the shape of w.
    """
    return Gaussian(net, w, x).compute_weighted_score(y[:, None], np.ones_like(y)) / len(y)
