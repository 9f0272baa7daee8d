"""The tables and the figure of returns, from learning.csv and race.csv in benchmarks/results."""

from pathlib import Path
from statistics import median_low
from typing import NamedTuple

import numpy as np
from formatting import format_difference, format_integer, format_sample
from learning import STEP_BIN_EDGES
from stopping_rule import TARGET_RETURN
from studies import TASKS, load_results, select_results

from kfold_np.experiments.statistics import compute_mean_difference
from kfold_np.numerics import Array
from kfold_np.plotting.comparison import draw_comparison
from kfold_np.utils.intervals import compute_t_interval
from kfold_np.utils.tables import format_markdown_table

PRESETS, METRICS = ["default", "tuned"], ["training", "deterministic"]
# The highest known published on-policy mean returns. docs/performance.md cites the sources.
PUBLISHED_RETURNS = {"Hopper-v4": 3372, "Walker2d-v4": 4502, "HalfCheetah-v4": 5784}
PUBLISHED_RETURNS |= {"Ant-v5": 3554, "Humanoid-v5": 1726, "Swimmer-v5": 359}


class Duration(NamedTuple):
    seconds: float
    timed_out: bool  # If True, `seconds` is only a lower bound on the time to the target return.

    def __str__(self) -> str:
        return "over " * self.timed_out + f"{self.seconds:.0f}"


def load_column(env: str, condition: str, column: str) -> Array:
    """Return `column` of learning.csv, with a row per seed. A cell may contain several numbers."""
    rows = select_results("learning", env=env, recipe=condition)
    return np.array([row[column].removeprefix("'").split() for row in rows], float)


def load_durations(env: str, program: str) -> list[Duration]:
    rows = select_results("race", env=env, program=program)
    return [Duration(float(row["seconds"]), int(row["return"]) < TARGET_RETURN) for row in rows]


def render_returns_table() -> str:
    columns = [(preset, metric) for preset in PRESETS for metric in METRICS]
    rows = [["task", "seeds (default, tuned)", *map(", ".join, columns), "best published"]]
    for env, published in PUBLISHED_RETURNS.items():
        seed_counts = ", ".join(str(len(load_column(env, preset, "seed"))) for preset in PRESETS)
        cells = (format_sample(load_column(env, *column)) for column in columns)
        rows.append([env, seed_counts, *cells, format_integer(published)])
    return format_markdown_table(rows)


def render_folds_table() -> str:
    """Compare `tuned` at K = 4 and at K = 1. The area is the mean of a run's learning curve."""
    columns = {"area": "curve", "deterministic": "deterministic"}
    rows = [["task", "condition", *(title for name in columns for title in (name, "K = 4 − this"))]]
    for env in TASKS:
        kfold = [load_column(env, "tuned", column).mean(axis=1) for column in columns.values()]
        rows.append([env, "K = 4", *(cell for x in kfold for cell in (format_sample(x), ""))])
        for control in "lagged", "same-batch":
            rows.append(["", control])
            for kfold_returns, column in zip(kfold, columns.values()):
                returns = load_column(env, f"tuned {control}", column).mean(axis=1)
                comparison = compute_mean_difference(kfold_returns, returns)
                rows[-1] += [format_sample(returns), format_difference(comparison)]
    return format_markdown_table(rows)


def render_time_to_target_table() -> str:
    """Render the time to the target return. If a median run timed out, the ratio is a bound."""
    rows = [["task", "tuned, seconds", "rl_games, seconds", "ratio of the medians"]]
    for env in dict.fromkeys(row["env"] for row in load_results("race")):
        durations = [load_durations(env, program) for program in ("tuned", "rl_games")]
        tuned, peer = map(median_low, durations)
        bound = "under " * tuned.timed_out + "over " * peer.timed_out
        cells = (", ".join(map(str, x)) for x in durations)
        rows.append([env, *cells, f"{bound}{peer.seconds / tuned.seconds:.1f}"])
    return format_markdown_table(rows)


def draw_learning_curves(path: Path) -> None:
    steps = (STEP_BIN_EDGES[:-1] + STEP_BIN_EDGES[1:]) / 2
    curves = {
        (env, preset): np.column_stack(
            [steps, *compute_t_interval(load_column(env, preset, "curve"))]
        )
        for env in PUBLISHED_RETURNS
        for preset in PRESETS
    }
    draw_comparison("returns", curves, PRESETS, path)
