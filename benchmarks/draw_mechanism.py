"""The tables and the figure of the mechanism study, from benchmarks/results/mechanism.csv."""

from itertools import product
from pathlib import Path

import numpy as np
from scipy.stats import gmean
from studies import AUDITS, BASELINE_FLAGS, STAGE_FLAGS, STEP_KLS, select_results

from kfold_np.numerics import Array
from kfold_np.plotting.figures import create_figure
from kfold_np.utils.intervals import compute_t_interval
from kfold_np.utils.tables import format_interval, format_markdown_table

CONDITIONS = ["K=2", "K=4", "K=8"]


def load_metric(metric: str, condition: str, seed: int = 0, **filters: object) -> Array:
    rows = select_results("mechanism", condition=condition, seed=seed, **filters)
    return np.array([float(row[metric]) for row in rows])


def format_pooled_mean(metric: str, values: Array) -> str:
    """Format the mean of `values` (geometric for a ratio), its 95% t interval, † if significant."""
    is_ratio, digits = metric.endswith("ratio"), 3 if metric.startswith("cosine") else 2
    _, low, high = interval = np.array(compute_t_interval(np.log(values) if is_ratio else values))
    cells = (f"{x:z.{digits}f}" for x in (np.exp(interval) if is_ratio else interval))
    return format_interval(*cells).replace("-", "−") + " †" * (not low <= 0 <= high)


def render_audit_table(*columns: str) -> str:
    """Render a row for each baseline and step size. Each of `columns` is METRIC:CONDITION."""
    pairs = [column.split(":") for column in columns]
    titles = (f"{metric.replace('_', ' ')}, {condition}" for metric, condition in pairs)
    rows = [["baseline", "step KL", *titles]]
    for baseline, kl, seed in dict.fromkeys(audit[2:] for audit in AUDITS):
        filters = {"baseline": baseline, "max_kl": kl, "seed": seed}
        cells = (
            format_pooled_mean(metric, load_metric(metric, condition, **filters))
            for metric, condition in pairs
        )
        rows.append([baseline * (kl == STEP_KLS[0]), f"{kl}" + ", repeated" * seed, *cells])
    return format_markdown_table(rows)


def draw_variance_ratios(path: Path) -> None:
    """Plot the variance ratio against the step size, with a panel for each stage and baseline."""
    with create_figure(path, len(STAGE_FLAGS) * len(BASELINE_FLAGS), height=2.7) as panels:
        for axes, (stage, baseline) in zip(panels, product(STAGE_FLAGS, BASELINE_FLAGS)):
            filters = {"stage": stage, "baseline": baseline}
            for i, name in enumerate(CONDITIONS):
                y = [load_metric("variance_ratio", name, max_kl=kl, **filters) for kl in STEP_KLS]
                x = np.array(STEP_KLS) * 1.12 ** (i - 1)  # The offset separates the markers.
                axes.plot(x, gmean(y, axis=1), color=f"C{i}", label=name)
                axes.plot(x, y, ".", color=f"C{i}", alpha=0.5)
            axes.axhline(1, color="k", lw=0.8)
            axes.sharey(panels[0])
            axes.set(title=f"{stage}, {baseline} baseline", xscale="log", yscale="log")
            axes.set(xlabel="KL of the step", ylabel="variance ÷ lagged's")
        for axes in panels:
            axes.set_xticks(STEP_KLS, map(str, STEP_KLS))
            axes.set_yticks([0.5, 0.7, 1, 1.4, 2], ["0.5", "0.7", "1", "1.4", "2"])
            axes.minorticks_off()
        legend = panels[0].get_legend_handles_labels()
        panels[0].figure.legend(*legend, loc="outside lower center", ncols=len(CONDITIONS))
        panels[0].figure.suptitle("a dot for each task, and a line for their geometric mean")
