"""Statistics of sampled gradients, with 95% confidence intervals over B independent batches."""

from typing import Any, NamedTuple

import numpy as np

from kfold_np.audit.moments import compute_cosine
from kfold_np.numerics import Array
from kfold_np.utils.intervals import compute_t_interval


class GradientSamples(NamedTuple):
    g: Array  # (B, P): a condition's gradient on each batch.
    control: Array  # (B, P): an unbiased estimator's gradient on the same batches.
    # (B, 2): that of the applied predictions, and that of the training fit.
    explained_variance: Array


def summarize_gradients(
    samples: GradientSamples, lagged: GradientSamples, reference: Array
) -> dict[str, Any]:
    """Return a condition's JSON entry. `reference` (P,) estimates ∇J from other batches.

    Each statistic is a mean of B per-batch terms. The comparisons with `lagged` and the control
    are paired by batch, which cancels most of their noise.
    """
    variance, mse = compute_variance_terms(samples.g), compute_mse_terms(samples)
    cosine = compute_cosine(samples.g, reference)
    terms = {
        "variance": variance,
        "variance_ratio": compute_ratio_terms(variance, compute_variance_terms(lagged.g)),
        "mse": mse,
        "mse_ratio": compute_ratio_terms(mse, compute_mse_terms(lagged)),
        "cosine": cosine,
        "cosine_gain": cosine - compute_cosine(lagged.g, reference),
        "bias": (samples.g - samples.control) @ reference / max(reference @ reference, 1e-300),
    }
    summary: dict[str, Any] = {}
    for name, x in terms.items():
        mean, low, high = map(float, compute_t_interval(x))
        summary |= {name: mean, f"{name}_interval": [low, high]}
    as_used, training = samples.explained_variance.mean(0).tolist()
    return summary | {"explained_variance": as_used, "explained_variance_train": training}


def compute_variance_terms(g: Array) -> Array:
    """‖gᵢ − ḡ‖² B/(B − 1), (B,), for g (B, P). Their mean is unbiased for the trace of Cov g."""
    return np.square(g - g.mean(0)).sum(1) * len(g) / (len(g) - 1)


def compute_mse_terms(samples: GradientSamples) -> Array:
    """Terms (B,) whose mean is unbiased for E‖g − ∇J‖² = tr Cov g + ‖E d‖², with d = g − control.

    ‖d̄‖² would include the noise of d̄, so ‖E d‖² is estimated by U = the mean of dᵢ·dⱼ over i ≠ j.
    With hᵢ = the mean of dᵢ·dⱼ over j ≠ i, the terms 2hᵢ − U have U's mean and standard error.
    """
    d = samples.g - samples.control
    h = np.vecdot(d, d.sum(0) - d) / (len(d) - 1)
    return compute_variance_terms(samples.g) + 2 * h - h.mean()


def compute_ratio_terms(x: Array, y: Array) -> Array:
    """r + (xᵢ − r yᵢ)/ȳ, (B,): the delta method's linearization of r = x̄/ȳ, for x and y (B,)."""
    denominator = max(y.mean(), 1e-100)
    ratio = x.mean() / denominator
    return ratio + (x - ratio * y) / denominator
