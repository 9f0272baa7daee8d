"""The figure of `lecture`: learning curves on the short corridor."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kfold_np.numerics import Array
from kfold_np.plotting.figures import create_figure


class CorridorPanel(NamedTuple):
    title: str
    optimal_return: float
    curves: Mapping[str, Array]  # The mean return of each episode, (episodes,), by label.


def draw_corridor(panels: Sequence[CorridorPanel], y_label: str, path: Path) -> None:
    with create_figure(path, len(panels), height=3.3) as all_axes:
        for axes, (title, optimum, curves) in zip(all_axes, panels):
            for label, returns in curves.items():
                axes.plot(np.arange(len(returns)) + 1, returns, lw=0.8, label=label)
            axes.axhline(optimum, color="k", ls="--", lw=0.8, label=f"optimum, {optimum:.2f}")
            axes.set(title=title, xlabel="episode", ylabel=y_label)
            axes.legend(loc="lower right")
        all_axes[0].figure.suptitle("The short corridor")
