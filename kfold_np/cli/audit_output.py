"""The tables and figures of the `audit` command, from the results that --json prints."""

from pathlib import Path
from typing import Any

lazy import numpy as np

from kfold_np.utils.tables import format_interval, format_text_table
lazy from kfold_np.audit.moments import cosine_to_degrees
lazy from kfold_np.audit.published import CLIP
lazy from kfold_np.plotting.audit import draw_conditions, draw_step_sizes

type JsonObject = dict[str, Any]

MODULE_PREFIX = "kfold_np.audit.nearest_neighbor:"  # Omitted from titles.
ESTIMATOR_LABELS = {
    "no-baseline": "no baseline",
    "constant": "constant, b = J",
    "optimal-constant": "optimal constant",
    "per-parameter-optimal": "per-parameter optimal",
    "true-value": "true V",
    "stale": "stale: another policy's V",
    "k-fold": "K-fold, K = {K}",
    "no-discount-weighting": "K = {K} without γ^t",
    "centred": "K = {K}, batch centering",
    "whitened": "K = {K}, batch whitening",
    "divided-by-steps": "K = {K}, divided by steps",
    "cut-trajectories": "folds that split trajectories",
    "gae": "K = {K}, GAE with λ = 0.5",
    "rloo": "RLOO",
    "group-mean": "group mean (Dr. GRPO)",
    "grpo": "GRPO: divided by the std",
    "divided-by-length": "RLOO, divided by length",
    "clipped": "RLOO, clipped to ±{clip:g}",
}
PAIRED_HEADERS = {
    "variance_ratio": "variance ÷ lagged",
    "cosine_gain": "cosine − lagged",
    "bias": "bias",
}
MEAN_HEADERS = {
    "mse_ratio": "MSE ÷ lagged",
    "cosine": "cosine",
    "explained_variance": "expl. var.",
    "explained_variance_train": "in training",
}
STEP_SIZE_STATISTICS = ("mse_ratio", "cosine")


def format_exact_audit(result: JsonObject) -> str:
    N, gradient_norm = result["trajectories"], np.linalg.norm(result["true_gradient"])
    rows: list[list[Any]] = [["estimator", "bias", "angle", "variance", "MSE", "E cos"]]
    for name, entry in result["estimators"].items():
        template = ESTIMATOR_LABELS.get(name, name.replace("k-fold-", "K-fold, K = "))
        label = template.format(K=result["K"], clip=CLIP)
        if label == f"K-fold, K = {N}":
            label += " (leave-one-out)"
        bias, angle = entry["bias"], f"{cosine_to_degrees(entry['cosine_of_mean']):.1f}°"
        if bias <= 1e-12 * (gradient_norm + entry["mse"] ** 0.5):
            bias, angle = 0, "0"
        rows.append([label, bias, angle, entry["variance"], entry["mse"], f"{entry['cosine']:.3f}"])
    return (
        f"All {result['batches']:,} batches of {N} trajectories, exactly. "
        f"|∇J| = {gradient_norm:.4g}\n\n{format_text_table(rows)}\n\n"
        "bias: |E g − ∇J|, shown as 0 if within rounding error.  angle: between E g and ∇J.\n"
        "E cos: the expected cosine of g with ∇J. A trust-region step is invariant to the scale\n"
        "of g, so a lower MSE from shrinking g helps only if this increases."
    )


def format_measured_audit(audit: JsonObject) -> str:
    header = ["condition", *PAIRED_HEADERS.values(), *MEAN_HEADERS.values()]
    rows = [
        [name, *(_format_estimate(entry, key) for key in PAIRED_HEADERS)]
        + [round(entry[key], 3) for key in MEAN_HEADERS]
        for name, entry in audit["estimators"].items()
    ]
    return (
        f"{_format_title(audit)}\nThe policy step had KL {audit['step_kl']:.2g}.\n\n"
        f"{format_text_table([header, *rows])}\n\n"
        f"The reference is the mean gradient of {audit['batches']} other batches; the cosine of "
        f"its two halves is {audit['reference_agreement']:.2f}.\nbias: the paired difference from "
        "an unbiased estimator along the reference, relative to the reference's norm."
    )


def format_step_size_audits(result: JsonObject) -> str:
    sections = [_format_title(result["audits"][0])]
    for baseline, audits in _group_by_baseline(result["audits"]).items():
        step_kls = ", ".join(f"{audit['step_kl']:.2g}" for audit in audits)
        sections.append(f"Baseline {baseline}, after steps of KL {step_kls}:")
        for key in STEP_SIZE_STATISTICS:
            header = [MEAN_HEADERS[key], *(f"δ = {audit['max_kl']:g}" for audit in audits)]
            rows = [
                [name, *(_format_estimate(audit["estimators"][name], key) for audit in audits)]
                for name in audits[0]["estimators"]
            ]
            sections.append(format_text_table([header, *rows]))
    return "\n\n".join(sections)


def draw_measured_audit(audit: JsonObject, path: Path) -> None:
    entries = audit["estimators"].values()
    estimates = np.array([[_get_estimate(x, key) for x in entries] for key in PAIRED_HEADERS])
    explained = np.array(
        [[x["explained_variance"], x["explained_variance_train"]] for x in entries]
    )
    draw_conditions(_format_title(audit), list(audit["estimators"]), estimates, explained.T, path)


def draw_step_size_audits(result: JsonObject, path: Path) -> None:
    audits = result["audits"]
    # The error without a baseline is often 100 times larger, which would compress the other curves.
    names = [name for name in audits[0]["estimators"] if name != "no-baseline"]
    columns = {
        f"baseline: {baseline}": np.array(
            [
                [[_get_estimate(x["estimators"][name], key) for x in group] for name in names]
                for key in STEP_SIZE_STATISTICS
            ]
        )
        for baseline, group in _group_by_baseline(audits).items()
    }
    step_sizes = sorted({audit["max_kl"] for audit in audits})
    draw_step_sizes(_format_title(audits[0]), names, step_sizes, columns, path)


def _group_by_baseline(audits: list[JsonObject]) -> dict[str, list[JsonObject]]:
    groups: dict[str, list[JsonObject]] = {}
    for audit in audits:
        groups.setdefault(audit["baseline"].removeprefix(MODULE_PREFIX), []).append(audit)
    return groups


def _format_title(audit: JsonObject) -> str:
    return (
        f"{audit['env']} at iteration {audit['iteration']}: {audit['batches']} batches of "
        f"{audit['trajectories']} trajectories, 95% confidence intervals"
    )


def _get_estimate(entry: JsonObject, key: str) -> list[float]:
    """Return a statistic's mean and the bounds of its confidence interval."""
    return [entry[key], *entry[f"{key}_interval"]]


def _format_estimate(entry: JsonObject, key: str) -> str:
    return format_interval(*np.round(_get_estimate(entry, key), 3))
