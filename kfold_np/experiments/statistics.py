"""Statistics over seeds: of one condition, and of its difference from a control."""

import warnings
from functools import partial
from typing import Any

import numpy as np
from scipy import stats

from kfold_np.experiments.conditions import Condition, Row
from kfold_np.numerics import Array

MIN_IQM_SEEDS = 10  # With fewer seeds, the bootstrap confidence interval is too narrow.
MISMATCH_RATIO = 1.2  # A larger ratio of realized KL divergence or batch size is flagged.


def summarize_condition(condition: Condition) -> Row:
    """Return the statistics of `condition`. A statistic that requires more seeds is None."""
    seed_count = len(condition.runs)
    summary: Row = {"seeds": seed_count, "unfinished": condition.unfinished_count}
    for measure in ("auc", "final", "kl", "batch"):
        values = condition.compute_measure(measure)
        summary[f"{measure}_mean"] = float(values.mean()) if seed_count else None
        if measure in ("auc", "final"):
            summary[f"{measure}_std"] = float(values.std(ddof=1)) if seed_count > 1 else None
    auc = condition.compute_measure("auc")
    iqm = compute_interquartile_mean(auc) if seed_count >= MIN_IQM_SEEDS else [None] * 3
    return summary | dict(zip(("auc_iqm", "auc_iqm_low", "auc_iqm_high"), iqm))


def compute_interquartile_mean(x: Array) -> list[float]:
    """Return the interquartile mean of `x`, and its 95% percentile bootstrap interval."""
    statistic, rng = partial(stats.trim_mean, proportiontocut=0.25), np.random.default_rng(0)
    result = stats.bootstrap(
        (np.sort(x),), statistic, n_resamples=2000, method="percentile", rng=rng
    )
    return [float(statistic(x)), *map(float, result.confidence_interval)]


def compute_mean_difference(x: Array, control: Array) -> Row:
    """Return mean(x) − mean(control) with Welch's 95% interval, and P(x > control) over pairs."""
    difference, low, high = float(x.mean() - control.mean()), None, None
    verdict = "too few seeds"
    if min(len(x), len(control)) > 1:
        low = high = difference
        if x.std() or control.std():
            # SciPy warns if one sample is constant.
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                test = stats.ttest_ind(x, control, equal_var=False)
                low, high = map(float, test.confidence_interval())
        verdict = "higher" if low > 0 else "lower" if high < 0 else "within noise"
    win_count = stats.mannwhitneyu(x, control, method="asymptotic").statistic
    return {
        "difference": difference,
        "low": low,
        "high": high,
        "probability_of_improvement": float(win_count / (len(x) * len(control))),
        "verdict": verdict,
    }


def compute_std_ratio(x: Array, control: Array) -> Row:
    """Return sd(x)/sd(control), with a 95% interval from the jackknife variance of each log sd.

    The F test assumes normality, which a few seeds that fail to learn violate.
    """
    names = ("sd_ratio", "sd_ratio_low", "sd_ratio_high")
    if min(len(set(x)), len(set(control))) < 3:  # A leave-one-out sd could be 0.
        return dict.fromkeys(names)
    log_ratio = np.log(x.std(ddof=1)) - np.log(control.std(ddof=1))
    variance = _estimate_log_std_variance(x) + _estimate_log_std_variance(control)
    half_width = stats.t.ppf(0.975, len(x) + len(control) - 2) * np.sqrt(variance)
    with np.errstate(over="ignore"):
        ratios = np.exp([log_ratio, log_ratio - half_width, log_ratio + half_width])
    return dict(zip(names, np.minimum(ratios, np.finfo(float).max).tolist()))


def _estimate_log_std_variance(x: Array) -> Any:
    leave_one_out = np.log([np.delete(x, i).std(ddof=1) for i in range(len(x))])
    return (len(x) - 1) * leave_one_out.var()


def has_mismatch(measure: str, a: Condition, b: Condition) -> bool:
    low, high = sorted(float(x.compute_measure(measure).mean()) for x in (a, b))
    return high > MISMATCH_RATIO * low


def compare_conditions(condition: Condition, control: Condition) -> Row:
    """Return the difference and sd ratio of each return measure, and flags for confounders."""
    comparison: Row = {"control": control.label}
    for measure in ("auc", "final"):
        samples = condition.compute_measure(measure), control.compute_measure(measure)
        comparison[measure] = compute_mean_difference(*samples) | compute_std_ratio(*samples)
    flags = []
    for measure, name in (("kl", "realized KL"), ("batch", "batch size")):
        if has_mismatch(measure, condition, control):
            mean, control_mean = (x.compute_measure(measure).mean() for x in (condition, control))
            flags.append(
                f"{name} differs" + (f" (×{mean / control_mean:.2f})" if control_mean else "")
            )
    # Only --against can select a control whose inputs differ from those of `condition`.
    changed_inputs = {
        x.partition(".")[0]
        for x in condition.identity.find_differences(control.identity)
        if "." in x
    }
    flags += [f"{name} differs" for name in ("env", "init_from") if name in changed_inputs]
    return comparison | {"flags": flags}
