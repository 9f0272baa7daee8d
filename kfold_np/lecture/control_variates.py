"""Monte Carlo integration with a control variate, of which a baseline is a special case."""

import numpy as np

from kfold_np.numerics import Array


def apply_control_variate(f: Array, g: Array, g_mean: float) -> Array:
    """Return f − g + `g_mean`, (n,), with the mean of f. `f` and `g` share their sample points."""
    return f - g + g_mean


def compute_variance_reduction(f: Array, g: Array) -> float:
    """Var f − Var(f − g) = 2 Cov(f, g) − Var g, which is positive if Cov(f, g) > Var(g)/2."""
    return float(2 * np.cov(f, g, ddof=0)[0, 1] - g.var())
