"""The confidence interval of a mean."""

import numpy as np
from scipy.special import stdtrit

from kfold_np.numerics import Array


def compute_t_interval(samples: Array) -> tuple[Array, Array, Array]:
    """Return the mean and the bounds of its 95% confidence interval, mean ± t₀.₉₇₅,ₙ₋₁ · s/√n.

    `samples` has shape (n, ...), and each result has shape (...). For n = 1 the width is zero.
    """
    mean, n = np.mean(samples, axis=0), len(samples)
    if n == 1:
        return mean, mean, mean
    half_width = stdtrit(n - 1, 0.975) * np.std(samples, axis=0, ddof=1) / n**0.5
    return mean, mean - half_width, mean + half_width
