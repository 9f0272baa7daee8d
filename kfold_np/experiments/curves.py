"""Learning curves: the mean over seeds, with its confidence interval."""

import numpy as np

from kfold_np.experiments.conditions import Condition
from kfold_np.numerics import Array
from kfold_np.storage.progress import Columns
from kfold_np.utils.intervals import compute_t_interval

# The column of progress.csv to plot, keyed by figure name.
FIGURE_COLUMNS = {"returns": "return_mean", "kl": "kl", "explained_variance": "explained_variance"}
CURVE_COLUMNS = ("steps", "mean", "low", "high", "iteration")
MAX_POINT_COUNT = 60


def compute_curves(conditions: list[Condition], figure_name: str) -> dict[tuple[str, str], Array]:
    """Return rows of `CURVE_COLUMNS` by task and label, without the rows that have no value."""
    curves = {}
    for condition in conditions:
        if condition.runs:
            rows = _compute_curve(condition, FIGURE_COLUMNS[figure_name])
            curves[condition.env, condition.label] = rows[np.isfinite(rows).all(1)]
    return {key: rows for key, rows in curves.items() if len(rows)}


def has_iteration_budget(condition: Condition) -> bool:
    """Return whether every run has an --iterations budget, so that step counts may differ."""
    return all(len(log["steps"]) == condition.settings["iterations"] for log in condition.logs)


def average_in_bins(log: Columns, column: str, edges: Array, axis: str = "steps") -> Array:
    """Return the mean of `column` between consecutive `edges` of the column `axis`."""
    # A row's value is constant over its interval, so interpolating the integral is exact.
    x = np.append(0, log[axis])
    integral = np.append(0, np.cumsum(log[column] * np.diff(x)))
    return np.diff(np.interp(edges, x, integral)) / np.diff(edges)


def _compute_curve(condition: Condition, column: str) -> Array:
    """Average `column` of each run in common bins of the budget's unit, spanning every run."""
    logs, axis = condition.logs, "iteration" if has_iteration_budget(condition) else "steps"
    point_count = min(MAX_POINT_COUNT, *(len(log[axis]) for log in logs))
    edges = np.linspace(0, min(log[axis][-1] for log in logs), point_count + 1)
    values = np.array([average_in_bins(log, column, edges, axis) for log in logs])
    centers = (edges[:-1] + edges[1:]) / 2
    steps, iteration = (
        np.mean([np.interp(centers, np.append(0, x[axis]), np.append(0, x[name])) for x in logs], 0)
        for name in ("steps", "iteration")
    )
    # Iteration i spans (i − 1, i], so its center is i − 0.5.
    return np.column_stack([steps, *compute_t_interval(values), iteration + 0.5])
