"""The result of a check, and its text formatting."""

from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.linalg import norm

from kfold_np.audit.checker.expectation import CONFIDENCE_LEVEL, count_batches, enumerate_batches
from kfold_np.audit.checker.verdict import (
    Finding,
    Verdict,
    classify_trend,
    get_worst_verdict,
    select_series,
)
from kfold_np.numerics import Array
from kfold_np.utils.tables import format_number, format_text_table

REFERENCE_TARGET = "the reference loss's gradient"
MAX_TABLE_ROWS = 27
MAX_VECTOR_ENTRIES = 12


@dataclass(frozen=True, repr=False)
class CheckResult:
    """The result of a bias check. It is true only if the verdict is "unbiased"."""

    verdict: str  # "unbiased", "scaled" or "biased".
    scale: float  # The counterexample's component of E g along the target, relative to the target.
    angle: float  # The counterexample's angle between E g and the target, in degrees.
    angles: dict[int, float]  # The angle on the counterexample's problem, by N.
    trend: str | None  # Whether the counterexample's bias "vanishes" or "persists" as N increases.
    margin: float | None  # The confidence radius of E g ÷ the target's norm. None if exact.
    variance: float | None  # The median ratio of the variance to the variance without a baseline.
    target: str  # The gradient that E g was compared with.
    other_target: str | None  # A known target with a better verdict than `target`.
    gamma: float
    counterexample: dict[str, Any] | None  # The problem, with N as "trajectories".
    problems: int
    trajectories: list[int]  # The batch sizes that were checked.
    batches: int
    notes: list[str]
    _summary: list[str] = field(compare=False)
    _finding: Finding | None = field(compare=False)  # The counterexample's finding.

    def __bool__(self) -> bool:
        return self.verdict == "unbiased"

    def __repr__(self) -> str:
        problems = "1 problem" if self.problems == 1 else f"{self.problems} problems"
        sizes = ", ".join(map(str, self.trajectories))
        lines = [
            f"checked: {self.batches:,} batches of {problems}, N = {sizes}, γ = {self.gamma:g}"
        ]
        if self.verdict != "biased":
            lines.append("This is evidence on those problems, not a proof.")
        return "\n".join(self._summary + lines + self.notes)

    def as_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def working(self) -> str:
        """Tabulate the counterexample's trajectories and batches, to verify E g manually."""
        if self._finding is None:
            return ""
        problem, N = self._finding.problem, self._finding.N
        trajectories = format_text_table(problem.trajectory_table[: MAX_TABLE_ROWS + 1])
        count = count_batches(problem.groups, N, ordered=True)
        if count > problem.max_batch_count:
            return f"{trajectories}\n\nThere are too many batches of {N} to list."
        column, explanation = "gradient", "The expected gradient is Σ probability · gradient."
        if problem.compute_weights:
            column = "weights"
            explanation = (
                "A step's score is onehot(action) − policy[state], in its state's entries.\n"
                f"The expected gradient is Σ probability · weight · score / {N}."
            )
        compute = problem.compute_weights or (lambda row: problem.compute_gradients(row[None])[0])
        batches, p = enumerate_batches(problem.groups, N, ordered=True)
        rows: list[list[Any]] = [["batch", "probability", column]]
        for batch, probability in zip(batches[:MAX_TABLE_ROWS], p):
            rows.append([format_vector(batch), probability, format_vector(compute(batch))])
        if count > MAX_TABLE_ROWS:
            rows.append([f"{count - MAX_TABLE_ROWS:,} more", "", ""])
        return f"{trajectories}\n\n{format_text_table(rows)}\n\n{explanation}"


def build_result(
    findings: list[Finding],
    counterexample: Finding | None,
    target: str,
    other_target: tuple[str, Verdict] | None,
    gamma: float,
    notes: list[str],
) -> CheckResult:
    ratios = [x.actual.variance / x.target.variance for x in findings if x.target.variance]
    variance = float(np.median(ratios)) if ratios else None
    if counterexample:
        series, sampled = select_series(findings, counterexample.problem), [counterexample]
        summary = _describe_counterexample(counterexample, series, target)
        fields = deepcopy(counterexample.problem.fields) | {"trajectories": counterexample.N}
    else:
        series, sampled, fields = [], findings, None
        summary = [f"unbiased: the expected gradient is {target}"]
        if variance is not None and target != REFERENCE_TARGET:
            summary.append(f"variance: {variance:.3g} times that with no baseline (the median)")
    margins = [x.relative_margin for x in sampled if x.is_sampled]
    if other_target:
        summary.append(f"It is {other_target[1].name.lower()} for {other_target[0]}.")
    return CheckResult(
        verdict=get_worst_verdict(findings).name.lower(),
        scale=counterexample.scale if counterexample else 1.0,
        angle=counterexample.angle if counterexample else 0.0,
        angles={finding.N: finding.angle for finding in series},
        trend=classify_trend(series) if series else None,
        margin=float(np.median(margins)) if margins else None,
        variance=variance,
        target=target,
        other_target=other_target[0] if other_target else None,
        gamma=gamma,
        counterexample=fields,
        problems=len({finding.problem for finding in findings}),
        trajectories=sorted({finding.N for finding in findings}),
        batches=sum(finding.actual.batch_count for finding in findings),
        notes=_describe_sampling(findings, series) + _describe_scaling(findings) + notes,
        _summary=summary,
        _finding=counterexample,
    )


def format_vector(x: Array) -> str:
    x = np.where(np.abs(x) > 1e-12 * np.abs(x).max(), x, 0)
    entries = [format_number(value) for value in x[:MAX_VECTOR_ENTRIES].tolist()]
    return f"[{' '.join(entries)}{' …' if len(x) > MAX_VECTOR_ENTRIES else ''}]"


def _describe_counterexample(finding: Finding, series: list[Finding], target: str) -> list[str]:
    """Describe `finding` by angles and unit vectors, which are invariant to the reward scale."""
    is_biased = finding.verdict == Verdict.BIASED
    format_bias = _format_angle if is_biased else _format_scale
    lines = [
        f'{finding.verdict.name.lower()}: on the problem "{finding.problem.name}" at '
        f"N = {finding.N}, the expected gradient is {format_bias(finding)} "
        f"{'from' if is_biased else 'times'} {target}"
    ]
    if is_biased:
        for label, mean in (("true", finding.target.mean), ("expected", finding.actual.mean)):
            unit_vector = (mean / (norm(mean) or 1)).round(2)
            lines.append(f"  {label + ' direction':<18}  {format_vector(unit_vector)}")
    if len(series) > 1:
        sizes = ["trajectories N", *(x.N for x in series)]
        biases = ["angle" if is_biased else "scale", *map(format_bias, series)]
        header, _, row = format_text_table([sizes, biases]).splitlines()
        lines += [f"  {header}", f"  {row}"]
    if trend := classify_trend(series):
        lines.append(
            f"On this problem the {'bias' if is_biased else 'scale error'} {trend} as N grows."
        )
    return lines


def _format_angle(finding: Finding) -> str:
    angles = [finding.angle, finding.angle_margin] if finding.margin else [finding.angle]
    return " ± ".join(f"{angle:.0f}°" if angle >= 10 else f"{angle:.2g}°" for angle in angles)


def _format_scale(finding: Finding) -> str:
    if finding.margin:
        return f"{finding.scale:.3g} ± {finding.relative_margin:.2g}"
    return f"{finding.scale:.6g}"


def _describe_sampling(findings: list[Finding], series: list[Finding]) -> list[str]:
    # The "biased" verdict depends only on the counterexample.
    if get_worst_verdict(findings) == Verdict.BIASED:
        is_sampled = any(finding.margin for finding in series)
        return [f"± marks a sampled {CONFIDENCE_LEVEL} confidence interval."] if is_sampled else []
    margins = [finding.relative_margin for finding in findings if finding.is_sampled]
    if not margins:
        return []
    return [
        f"{len(margins)} of {len(findings)} cases were sampled, not enumerated. Their "
        f"{CONFIDENCE_LEVEL} confidence intervals are ±{np.median(margins):.1%} of the true "
        f"gradient's norm (the median; the narrowest is ±{min(margins):.1%}). "
        "A smaller bias can pass."
    ]


def _describe_scaling(findings: list[Finding]) -> list[str]:
    scaled = [finding for finding in findings if finding.verdict == Verdict.SCALED]
    if get_worst_verdict(findings) != Verdict.SCALED:
        return []
    if not any(finding.problem.can_rotate for finding in scaled):
        return ["The evidence has one degree of freedom, where any bias is a change of scale."]
    exact = [
        finding for finding in scaled if len(finding.problem.groups) == 1 and not finding.is_sampled
    ]
    if any(x.N == y.N and x.scale > 1.01 * y.scale for x in exact for y in exact):
        return ["The scale differs between problems, so it reweights prompts: use check_loss."]
    return []
