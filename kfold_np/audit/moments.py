"""An estimator's gradients on enumerated batches, and their exact moments."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kfold_np.audit.enumeration import Trajectories
from kfold_np.audit.tabular import build_tabular_policy
from kfold_np.core.batch import Batch
from kfold_np.core.surrogate import Surrogate
from kfold_np.numerics import Array

AdvantageFunction = Callable[[Batch], Array]
ProgressCallback = Callable[[float], None]  # Receives the completed fraction of the work.
BATCHES_PER_CHUNK = 256


def ignore_progress(fraction: float) -> None:
    """The default `ProgressCallback`, which does nothing."""


def compute_gradients(
    trajectories: Trajectories, advantages: AdvantageFunction, indices: Array
) -> Array:
    """Return training's gradient with respect to the logits, (batches, S·A), for `indices`.

    `indices` (batches, N) selects the `trajectories` of each batch.
    """
    policy, theta = build_tabular_policy(trajectories.mdp.policy)
    batches = map(trajectories.build_batch, indices)
    g = [Surrogate(policy, theta, batch, advantages(batch)).gradient() for batch in batches]
    return np.array(g)[:, : trajectories.mdp.policy.size]


def split_into_chunks(indices: Array, p: Array) -> Iterator[tuple[Array, Array]]:
    """Split the batches `indices` (batches, N) and their probabilities p (batches,) into jobs."""
    for start in range(0, len(p), BATCHES_PER_CHUNK):
        yield indices[start : start + BATCHES_PER_CHUNK], p[start : start + BATCHES_PER_CHUNK]


def compute_moments(g: Array, p: Array, truth: Array) -> Array:
    """Σ p · (g, ‖g − ∇J‖², cos(g, ∇J)), (P + 2,), which is additive over chunks.

    g is (batches, P), p is (batches,), and `truth` is ∇J, (P,).
    """
    return p @ np.column_stack([g, np.vecdot(g - truth, g - truth), compute_cosine(g, truth)])


def summarize_moments(total: Array, truth: Array) -> dict[str, Any]:
    """Convert `total`, the sum of `compute_moments` over all batches, to a JSON entry."""
    mean, (mse, mean_cosine) = total[:-2], total[-2:].tolist()
    bias = float(np.linalg.norm(mean - truth))
    return {
        "mean": mean.tolist(),
        "variance": max(mse - bias**2, 0.0),
        "bias": bias,
        "mse": mse,
        "cosine": mean_cosine,
        "cosine_of_mean": float(compute_cosine(mean, truth)),
    }


def compute_cosine(g: Array, reference: Array) -> Array:
    """The cosine of g (..., P) with `reference` (P,), or 0 if either has a negligible norm."""
    norm, reference_norm = np.linalg.norm(g, axis=-1), np.linalg.norm(reference)
    is_defined = (norm > 1e-12 * reference_norm) & (reference_norm > 1e-12 * norm)
    return np.where(is_defined, g @ reference / np.where(is_defined, norm * reference_norm, 1), 0)


def cosine_to_degrees(cos: float | Array) -> float:
    return float(np.degrees(np.arccos(np.clip(cos, -1, 1))))
