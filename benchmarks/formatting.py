"""The format of returns and their differences in the docs' tables."""

from collections.abc import Mapping
from typing import Any

from kfold_np.numerics import Array
from kfold_np.utils.tables import format_interval, format_mean_and_std


def format_integer(value: float) -> str:
    return f"{round(value):,}".replace("-", "−")


def format_return(mean: float, std: float) -> str:
    return format_mean_and_std(format_integer(mean), format_integer(std))


def format_sample(returns: Array) -> str:
    return format_return(returns.mean(), returns.std(ddof=1))


def format_difference(comparison: Mapping[str, Any]) -> str:
    """Format the difference in `comparison`, with a † if its confidence interval excludes 0."""
    values = (format_integer(comparison[key]) for key in ("difference", "low", "high"))
    return format_interval(*values) + " †" * (comparison["verdict"] != "within noise")
