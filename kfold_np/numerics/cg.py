"""The conjugate gradient method."""

from collections.abc import Callable

import numpy as np

from kfold_np.numerics import Array


def conjugate_gradient(product: Callable[[Array], Array], g: Array, iterations: int) -> Array:
    """Approximately solve M x = g for a symmetric positive-definite matrix M.

    From x = 0, with the residual r = g − M x and the search direction p, each iteration sets

        x ← x + α p,   r′ = r − α M p,   p ← r′ + (r′ᵀr′ / rᵀr) p,   where α = rᵀr / pᵀM p.

    Args:
        product: the matrix-vector product v ↦ M v, from (P,) to (P,).
        g: the right-hand side, (P,).
        iterations: the maximum number of products.

    Returns:
        x, (P,).
    """
    x, r, p = np.zeros_like(g), g, g
    tolerance = np.finfo(g.dtype).eps ** 2 * (g @ g)
    for _ in range(iterations):
        Mp = product(p)
        rr, curvature = r @ r, p @ Mp
        if rr <= tolerance or not curvature > 0:  # The negated comparison also catches NaN.
            break
        x = x + rr / curvature * p
        r = r - rr / curvature * Mp
        p = r + (r @ r) / rr * p
    return x
