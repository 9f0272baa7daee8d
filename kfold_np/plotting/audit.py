"""The figures of `audit RUN`. An estimate is an array (..., 3): mean, lower and upper bound."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kfold_np.numerics import Array
from kfold_np.plotting.figures import create_figure

MARKERS = "osv^DPX*"


def draw_conditions(
    title: str, labels: Sequence[str], estimates: Array, explained_variance: Array, path: Path
) -> None:
    """Draw the `estimates` and `explained_variance` of one audit, with a panel per statistic.

    Args:
        labels: the names of C conditions, of which the first has no baseline.
        estimates: the variance ratio, the cosine gain and the bias, (3, C, 3).
        explained_variance: that of the applied predictions and of the training fit, (2, C).
    """
    titles = (
        "gradient variance ÷ lagged's",
        "cosine − lagged's",
        "relative bias along the reference",
    )
    with create_figure(path, 4, columns=2, height=2.7) as panels:
        for axes, panel_title, x, neutral in zip(panels, titles, estimates, (1, 0, 0)):
            axes.errorbar(x[:, 0], labels, xerr=x[:, 2] - x[:, 0], fmt="o", capsize=3)
            axes.axvline(neutral, color="k", lw=0.8)
            axes.locator_params(axis="x", nbins=5)
            axes.set_title(panel_title)
        _set_ratio_scale(panels[0], "x", estimates[0].max())
        panels[3].plot(explained_variance[0, 1:], labels[1:], "o", label="as used")
        panels[3].plot(explained_variance[1, 1:], labels[1:], "x", label="training")
        panels[3].set_title("explained variance")
        panels[3].legend(frameon=True)
        for axes in panels:
            axes.invert_yaxis()
        panels[0].figure.suptitle(title)


def draw_step_sizes(
    title: str,
    labels: Sequence[str],
    step_sizes: Sequence[float],
    columns: Mapping[str, Array],
    path: Path,
) -> None:
    """Draw the error and the cosine against the step size, with one column for each baseline.

    Args:
        labels: the names of C conditions.
        columns: the MSE ratio and the cosine, (2, C, step sizes, 3), keyed by column title.
    """
    count = len(columns)
    max_ratio = max(estimates[0].max() for estimates in columns.values())
    with create_figure(path, 2 * count, columns=count) as panels:
        for top, bottom, (name, estimates) in zip(panels, panels[count:], columns.items()):
            for axes, curves in zip((top, bottom), estimates):
                _draw_curves(axes, step_sizes, labels, curves)
            _set_ratio_scale(top, "y", max_ratio)
            top.set(title=name, ylabel="mean squared error ÷ lagged's")
            bottom.set(xlabel="step size δ", ylabel="cosine to the reference")
        figure = panels[0].figure
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
        figure.suptitle(title)


def _draw_curves(
    axes: Any, step_sizes: Sequence[float], labels: Sequence[str], curves: Array
) -> None:
    """Draw `curves` (C, step sizes, 3), offset horizontally so that their intervals are visible."""
    offsets = (step_sizes[-1] / step_sizes[0]) ** np.linspace(-0.03, 0.03, len(labels))
    for label, y, offset, marker in zip(labels, curves, offsets, MARKERS):
        x = np.multiply(step_sizes, offset)
        axes.errorbar(x, y[:, 0], y[:, 2] - y[:, 0], marker=marker, ms=4, lw=1, label=label)
    axes.set_xscale("log")
    axes.set_xticks(step_sizes, [f"{x:g}" for x in step_sizes])
    axes.minorticks_off()


def _set_ratio_scale(axes: Any, axis: str, max_ratio: float) -> None:
    """Scale `axis` ("x" or "y") linearly on [0, 1] and logarithmically above, to include 0."""
    top = max(1.1 * max_ratio, 2)
    decades = np.log10(top)
    log_ticks = [2, 5, 10, 20] if top < 50 else 10 ** (np.ceil(decades / 4) * np.arange(1, 5))
    ticks = [tick for tick in (0, 0.5, 1, *log_ticks) if tick <= top]
    # The linear range spans at least a third of the axis for any `max_ratio`.
    getattr(axes, f"set_{axis}scale")("symlog", linthresh=1, linscale=max(decades / 2, 0.8))
    getattr(axes, f"set_{axis}ticks")(ticks, [f"{tick:g}" for tick in ticks])
    axes.set(**{f"{axis}lim": (-0.08, top)})
