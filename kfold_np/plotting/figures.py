"""The shared figure style, and a run's learning curves. Matplotlib is optional."""

import io
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

lazy from matplotlib import rc_context
lazy from matplotlib.figure import Figure
lazy from matplotlib.ticker import EngFormatter, MaxNLocator

from kfold_np.errors import InputError
from kfold_np.numerics import Array
from kfold_np.utils.files import write_atomically

MATPLOTLIB_MISSING_MESSAGE = "No figure was drawn: pip install matplotlib"
STYLE: dict[Any, Any] = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "font.size": 9,
    "text.parse_math": False,  # A $ in an environment's name must not start math mode.
}


def is_matplotlib_installed() -> bool:
    return find_spec("matplotlib") is not None


@contextmanager
def create_figure(
    path: Path | None, panel_count: int, columns: int = 3, height: float = 3.0
) -> Iterator[list[Any]]:
    """Yield a grid of Axes, then save the figure to `path` in the format of its suffix.

    `columns` is the maximum number of panels per row, and `height` is a row's height in inches.
    """
    column_count = min(columns, panel_count)
    row_count = math.ceil(panel_count / column_count)
    size = max(3.8 * column_count, 6), height * row_count
    with rc_context(STYLE):
        figure = Figure(figsize=size, layout="constrained")
        yield [figure.add_subplot(row_count, column_count, i + 1) for i in range(panel_count)]
        if path is None:
            # IPython's display hook, so that a notebook shows the figure without pyplot.
            figure._repr_png_ = partial(render_figure, figure, "png")
        else:
            write_atomically(path, render_figure(figure, path.suffix[1:].lower()))


def render_figure(figure: Any, file_format: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=file_format, dpi=120)
    return buffer.getvalue()


def format_steps_axis(axes: Any) -> None:
    axes.set_xlabel("steps")
    axes.xaxis.set(major_formatter=EngFormatter(sep=""), major_locator=MaxNLocator(5))


def draw_run(title: str, log: Mapping[str, Array], path: Path | None = None) -> Any:
    """Return a figure of the return, KL divergence and explained variance against the steps."""
    if not is_matplotlib_installed():
        raise InputError(MATPLOTLIB_MISSING_MESSAGE)
    steps, mean, std = log["steps"], log["return_mean"], log["return_std"]
    marker = "." if len(steps) < 10 else None
    with create_figure(path, 3) as (return_axes, kl_axes, variance_axes):
        return_axes.plot(steps, mean, marker=marker)
        return_axes.fill_between(steps, mean - std, mean + std, alpha=0.2, linewidth=0)
        return_axes.set_title("episode return (batch mean ± std)")
        kl_axes.plot(steps, log["kl"], marker=marker)
        kl_axes.set(title="KL divergence of the update", ylim=(0, None))
        variance_axes.plot(steps, log["explained_variance"], marker=marker, label="as used")
        variance_axes.plot(
            steps, log["explained_variance_train"], marker=marker, label="training data", alpha=0.7
        )
        variance_axes.set(title="explained variance of the baseline", ylim=(-0.5, 1.05))
        variance_axes.legend(loc="lower right")
        for axes in (return_axes, kl_axes, variance_axes):
            format_steps_axis(axes)
        return_axes.figure.suptitle(title)
    return return_axes.figure
