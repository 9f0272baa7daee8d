"""A baseline from the other episodes that replayed the same environment seed.

Episodes of one group share the environment's randomness, but not the action noise. The residuals
e = G − b(s, t) of the other episodes therefore predict the part of G that the state cannot.
This is an input-dependent baseline (Mao et al., 2019, arXiv 1807.02264).
"""

import numpy as np

from kfold_np.core.batch import Batch
from kfold_np.numerics import Array


def get_cell_labels(batch: Batch) -> Array:
    """Return a label (n,) that is equal for steps with the same group and the same time step t."""
    assert batch.groups is not None
    return batch.groups.repeat(batch.lengths) << 32 | batch.t


def estimate_correlation(e: Array, cells: Array, default: float) -> float:
    """ρ = Σ eᵢ eⱼ / Σ eᵢ² over the ordered pairs i ≠ j within each cell, clipped to [0, 1].

    Args:
        e: residuals, (n,).
        cells: the labels of `e` from `get_cell_labels`, (n,).
        default: the result if no cell has a pair with a nonzero residual.
    """
    _, cell_index, counts = np.unique(cells, return_inverse=True, return_counts=True)
    sums, square_sums = np.bincount(cell_index, e), np.bincount(cell_index, e**2)
    denominator = (counts - 1) @ square_sums
    if not denominator > 0:
        return default
    return float(np.clip((sums**2 - square_sums).sum() / denominator, 0, 1))


def predict_residuals(e: Array, cells: Array, target_cells: Array, rho: float) -> Array:
    """ê = ē · mρ / (1 + (m − 1)ρ): the best linear prediction from m residuals with correlation ρ.

    Args:
        e: the residuals of the training folds, (n,).
        cells: the labels of `e` from `get_cell_labels`, (n,).
        target_cells: the labels of the held-out steps, (n′,).
        rho: ρ, which must not depend on the held-out steps.

    Returns:
        ê, (n′,), where ē is the mean of the m residuals in the step's cell, and ê = 0 if m = 0.
    """
    labels, cell_index = np.unique(np.append(cells, target_cells), return_inverse=True)
    training_index, target_index = np.split(cell_index, [len(cells)])
    m = np.bincount(training_index, minlength=len(labels))[target_index]
    sums = np.bincount(training_index, e, minlength=len(labels))[target_index]
    return rho * sums / (1 + np.maximum(m - 1, 0) * rho)
