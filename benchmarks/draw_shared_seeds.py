"""The tables and the figure of shared seeds, measured by shared_seeds.py and peer_ppo.py."""

from pathlib import Path

import numpy as np
from shared_seeds import CONTROL_ENVS, INPUT_DRIVEN_ENVS
from studies import load_results

from kfold_np.experiments.statistics import compute_mean_difference
from kfold_np.numerics import Array
from kfold_np.plotting.figures import create_figure
from kfold_np.utils.intervals import compute_t_interval
from kfold_np.utils.tables import format_interval, format_markdown_table, format_mean_and_std

CURVES = ["shared seeds", "no shared seeds", "K=1 center", "group mean", "PPO"]
REFERENCE = "no shared seeds", 1_000_000


def load_by_steps(env: str, condition: str, column: str = "return") -> dict[int, Array]:
    """Return `column` for each seed, keyed by step count. PPO's rows have its candidate's name."""
    values: dict[int, list[float]] = {}
    for study in ["shared_seeds", "ppo"] if env in INPUT_DRIVEN_ENVS else ["shared_seeds_controls"]:
        for row in load_results(study):
            if row["env"] == env and row["condition"].startswith(condition):
                values.setdefault(int(row["steps"]), []).append(float(row[column]))
    return {steps: np.array(x) for steps, x in values.items()}


def get_task_name(env: str) -> str:
    return env.rpartition(":")[2].rpartition("-v")[0]


def format_returns(returns: Array) -> str:
    std = float(f"{returns.std(ddof=1):.2g}") if len(returns) > 1 else None
    return format_mean_and_std(float(returns.mean()), std).replace("-", "−")


def format_difference(returns: Array, control: Array) -> str:
    """Format `returns` minus `control`, with a † if the confidence interval excludes 0."""
    comparison = compute_mean_difference(returns, control)
    values = (float(f"{comparison[key]:.2g}") for key in ("difference", "low", "high"))
    return format_interval(*values).replace("-", "−") + " †" * (
        comparison["verdict"] != "within noise"
    )


def render_returns_table() -> str:
    cells = [
        ("shared seeds", 100_000),
        *((name, 200_000) for name in CURVES),
        REFERENCE,
        ("heuristic", 0),
    ]
    rows = [["condition", "steps", *map(get_task_name, INPUT_DRIVEN_ENVS)]]
    for condition, steps in cells:
        returns = (load_by_steps(env, condition)[steps] for env in INPUT_DRIVEN_ENVS)
        rows.append([condition, f"{steps:,}" if steps else "", *map(format_returns, returns)])
    rows.append(["shared seeds at 200,000 − none at 1M", ""])
    for env in INPUT_DRIVEN_ENVS:
        reference = load_by_steps(env, REFERENCE[0])[REFERENCE[1]]
        rows[-1].append(format_difference(load_by_steps(env, "shared seeds")[200_000], reference))
    return format_markdown_table(rows)


def render_time_table() -> str:
    """Render the steps and CPU seconds until the mean return first reaches that of `REFERENCE`."""
    rows = [["condition", *map(get_task_name, INPUT_DRIVEN_ENVS)]]
    for condition in CURVES:
        rows.append([condition])
        for env in INPUT_DRIVEN_ENVS:
            target = load_by_steps(env, REFERENCE[0])[REFERENCE[1]].mean()
            returns, seconds = (load_by_steps(env, condition, x) for x in ("return", "cpu_seconds"))
            reached = [steps for steps, x in returns.items() if x.mean() >= target]
            steps = reached[0] if reached else max(returns)
            rows[-1].append("not by " * (not reached) + f"{steps:,}, {seconds[steps].mean():.0f} s")
    return format_markdown_table(rows)


def render_controls_table() -> str:
    rows = [["task", "shared seeds", "no shared seeds", "difference"]]
    for env in CONTROL_ENVS:
        shared, control = (load_by_steps(env, name)[100_000] for name in CURVES[:2])
        cells = format_returns(shared), format_returns(control), format_difference(shared, control)
        rows.append([get_task_name(env), *cells])
    return format_markdown_table(rows)


def draw_returns(path: Path) -> None:
    with create_figure(path, len(INPUT_DRIVEN_ENVS), columns=2, height=2.9) as panels:
        for axes, env in zip(panels, INPUT_DRIVEN_ENVS):
            for index, condition in enumerate(CURVES):
                returns, z_order = load_by_steps(env, condition), 10 - index
                mean, low, high = np.transpose([compute_t_interval(x) for x in returns.values()])
                (line,) = axes.plot(list(returns), mean, ".-", label=condition, zorder=z_order)
                axes.fill_between(
                    list(returns), low, high, color=line.get_color(), alpha=0.12, lw=0
                )
            axes.axhline(
                load_by_steps(env, "heuristic")[0][0], color="k", ls=":", label="heuristic"
            )
            axes.set(title=get_task_name(env), xscale="log", xlabel="steps", ylabel="return")
            axes.set_xticks([5e4, 1e5, 2e5, 5e5, 1e6], ["50k", "100k", "200k", "500k", "1M"])
            axes.minorticks_off()
        figure = panels[0].figure
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
        figure.suptitle("Deterministic return: mean over seeds, with its 95% interval", fontsize=9)
