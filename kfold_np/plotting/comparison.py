"""Learning curves, with a panel for each task and a color for each condition."""

from pathlib import Path
from typing import Any

from kfold_np.numerics import Array
from kfold_np.plotting.figures import create_figure, format_steps_axis

MAX_CONDITIONS, MAX_TASKS = 20, 12
COLOR_COUNT = 10  # The length of Matplotlib's default color cycle. Further curves are dashed.
# The label and the limits of each figure's vertical axis.
Y_AXES: dict[str, tuple[str, tuple[float | None, float | None]]] = {
    "returns": ("return", (None, None)),
    "kl": ("realized KL divergence", (0, None)),
    "explained_variance": ("explained variance, as used", (-0.5, 1.05)),
}


def draw_comparison(
    name: str,
    curves: dict[tuple[str, str], Array],
    labels: list[str],
    path: Path | None = None,
    x_label: str = "steps",
) -> Any:
    """Draw `curves`, rows of (x, mean, low, high) by task and label. `labels` orders the colors."""
    envs = list(dict.fromkeys(env for env, _ in curves))
    y_label, y_limits = Y_AXES[name]
    with create_figure(path, len(envs), height=3.4 + 0.1 * len(labels)) as panels:
        lines = {}
        for (env, label), rows in curves.items():
            axes, index = panels[envs.index(env)], labels.index(label)
            x, mean, low, high = rows.T
            color, line_style = f"C{index % COLOR_COUNT}", "-" if index < COLOR_COUNT else "--"
            marker = "." if len(x) < 5 else None
            (lines[label],) = axes.plot(x, mean, color=color, linestyle=line_style, marker=marker)
            axes.fill_between(x, low, high, color=color, alpha=0.15, linewidth=0)
        for axes, env in zip(panels, envs):
            format_steps_axis(axes)
            axes.locator_params(axis="x", integer=True)
            axes.set(title=env, xlabel=x_label, ylabel=y_label, ylim=y_limits)
        entries, figure = [label for label in labels if label in lines], panels[0].figure
        # The legend fits about 13 characters per inch, and each handle is 8 characters wide.
        column_count = max(1, int(figure.get_figwidth() * 13) // (max(map(len, entries)) + 8))
        handles = [lines[label] for label in entries]
        figure.legend(handles, entries, loc="outside lower center", ncols=column_count)
        figure.suptitle("mean over seeds, with its 95% confidence interval", fontsize=9)
    return figure
