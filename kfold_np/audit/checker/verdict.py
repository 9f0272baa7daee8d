"""Classifying an expected gradient against its target, and the trend of a bias with N."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.linalg import norm

from kfold_np.audit.checker.expectation import Moments, Problem
from kfold_np.audit.moments import compute_cosine, cosine_to_degrees

# A bias vanishes if quadrupling N scales it by at most this ratio. O(1/√N) gives a ratio of 0.5.
VANISHING_RATIO = 0.6


class Verdict(IntEnum):
    UNBIASED = 0
    SCALED = 1
    BIASED = 2


class Finding(NamedTuple):
    """The comparison with one target, on one problem at one batch size."""

    problem: Problem
    N: int
    actual: Moments
    target: Moments
    verdict: Verdict
    scale: float  # The component of E g along the target, as a multiple of the target.
    angle: float  # The angle between E g and the target, in degrees.
    margin: float  # The confidence radius of E g − target. It is 0 if both are exact.
    is_conclusive: bool  # False if rounding or sampling error could mask a large bias.

    @property
    def is_sampled(self) -> bool:
        return self.actual.margin is not None or self.target.margin is not None

    @property
    def relative_margin(self) -> float:
        """The confidence radius of `scale`."""
        return float(self.margin / (norm(self.target.mean) or 1))

    @property
    def angle_margin(self) -> float:
        """The confidence radius of `angle`: the half-angle of the cone that contains E g."""
        sine = self.margin and self.margin / max(float(norm(self.actual.mean)), self.margin)
        return 180.0 if sine == 1 else float(np.degrees(np.arcsin(sine)))

    def get_bias_interval(self, verdict: Verdict) -> tuple[float, float]:
        """Return bounds on `angle` if `verdict` is BIASED, and otherwise on |`scale` − 1|."""
        if verdict == Verdict.BIASED:
            return self.angle - self.angle_margin, self.angle + self.angle_margin
        error = abs(self.scale - 1)
        return error - self.relative_margin, error + self.relative_margin


def classify_bias(problem: Problem, N: int, actual: Moments, target: Moments) -> Finding:
    """Compare E g with the target's mean, up to rounding and sampling error."""
    mean, truth = actual.mean, target.mean
    is_flat = norm(truth) <= 1e-12 * target.rms
    scale = 1.0 if is_flat else float(mean @ truth / (truth @ truth))
    rounding = problem.compute_tolerance(N, actual.rms, scale)
    margin = (actual.margin or 0) + abs(scale) * (target.margin or 0)
    angle = cosine_to_degrees(compute_cosine(mean, truth))
    is_parallel = norm(mean - scale * truth) <= rounding + margin
    if norm(mean - truth) <= rounding + margin:
        verdict = Verdict.UNBIASED
    elif is_parallel and scale * norm(truth) + margin > rounding:
        verdict = Verdict.SCALED
    else:
        verdict = Verdict.BIASED
    if verdict != Verdict.BIASED and not margin:  # Exclude rounding error from the reported values.
        angle, scale = 0.0, scale if verdict == Verdict.SCALED else 1.0
    is_precise = rounding <= 0.01 * target.rms and margin <= 0.25 * target.rms
    is_conclusive = verdict != Verdict.UNBIASED or is_precise or not target.rms
    return Finding(problem, N, actual, target, verdict, scale, angle, margin, is_conclusive)


def get_worst_verdict(findings: list[Finding]) -> Verdict:
    return max((finding.verdict for finding in findings), default=Verdict.UNBIASED)


def select_series(findings: list[Finding], problem: Problem) -> list[Finding]:
    """Return the findings on `problem`, by increasing N."""
    return sorted((x for x in findings if x.problem is problem), key=lambda x: x.N)


def classify_trend(series: list[Finding]) -> str | None:
    """Return "vanishes" or "persists", from the largest N and one at most a quarter as large.

    Return None if `series` has no such pair with a largest N ≥ 16, or if the trend is inconclusive.
    """
    verdict, last = get_worst_verdict(series), series[-1]
    earlier = [finding for finding in series if 4 * finding.N <= last.N]
    if not earlier or last.N < 16:
        return None
    (low, high), (last_low, last_high) = (x.get_bias_interval(verdict) for x in (earlier[-1], last))
    if last_high <= VANISHING_RATIO * max(low, 0):
        return "vanishes"
    return "persists" if last_low > VANISHING_RATIO * high else None
