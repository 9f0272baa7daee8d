"""`report`: the results of stored runs, as records and as files."""

import os
from pathlib import Path
from typing import Any

from kfold_np.errors import InputError
from kfold_np.experiments.conditions import (
    Condition,
    Row,
    compute_measures,
    format_cell,
    read_conditions,
)
from kfold_np.experiments.controls import find_default_controls, find_labeled_controls
from kfold_np.experiments.curves import (
    CURVE_COLUMNS,
    FIGURE_COLUMNS,
    compute_curves,
    has_iteration_budget,
)
from kfold_np.experiments.diagnostics import diagnose_comparisons
from kfold_np.experiments.labels import assign_labels, find_varying_settings
from kfold_np.experiments.statistics import compare_conditions, summarize_condition
from kfold_np.experiments.tables import MEASURE_TITLES, format_report
from kfold_np.plotting.comparison import MAX_CONDITIONS, MAX_TASKS, draw_comparison
from kfold_np.plotting.figures import MATPLOTLIB_MISSING_MESSAGE, is_matplotlib_installed
from kfold_np.storage.progress import format_csv
from kfold_np.utils.files import write_atomically
from kfold_np.utils.parsing import make_choice_parser, parse_text, parse_value
from kfold_np.utils.tables import (
    escape_markdown,
    format_markdown_table,
    format_number,
    format_text_table,
)

PathLike = str | os.PathLike[str]


def report(
    *directories: PathLike | list[PathLike],
    out: PathLike | None = None,
    against: str | None = None,
    format: str = "png",
) -> Report:
    """Compare the runs in `directories`, and write the tables and figures.

    Args:
        directories: run directories, or their parent directories.
        out: the output directory. The default is report/ in the first of `directories`.
        against: the label of the control condition, instead of the default controls.
        format: the file format of the figures, "png" or "pdf".
    """
    names = [
        x for item in directories for x in (item if isinstance(item, list | tuple) else [item])
    ]
    if not names or not all(isinstance(name, str | os.PathLike) for name in names):
        raise InputError(f'report takes directories, as in report("study"), got {names!r:.60}')
    paths = [Path(name).expanduser() for name in names]
    out = parse_value("--out", parse_text, paths[0] / "report" if out is None else out)
    format = parse_value("--format", make_choice_parser("png", "pdf"), format)
    against = None if against is None else parse_value("--against", parse_text, against)
    result = Report(*read_conditions(paths), against, Path(out).expanduser())
    result.write_files(format)
    return result


class Report(list[Row]):
    """A sequence of flat records, one for each condition, that prints as tables.

    `comparisons` and `runs` are also lists of flat records. `details` is the --json output, and
    `notes` lists the excluded runs and the confounders.
    """

    def __init__(
        self, conditions: list[Condition], notes: list[str], against: str | None, out: Path
    ) -> None:
        assign_labels(conditions)
        conditions = sorted(conditions, key=lambda x: (x.env, x.settings["K"], x.label))
        controls = (
            find_default_controls(conditions)
            if against is None
            else find_labeled_controls(conditions, against)
        )
        self.conditions, self.out = conditions, out
        self.details: list[Row] = []
        self.comparisons: list[Row] = []
        self.runs: list[Row] = []
        varying = find_varying_settings(conditions)
        for condition in conditions:
            self._add_condition(condition, controls.get(condition, []), varying)
        self.notes = notes + diagnose_comparisons(conditions, controls)
        if any(x.settings["K"] == 1 for x in conditions):
            self.notes += [
                f"{x.env} {x.label} has no K = 1 control with the same settings and inputs."
                for x in controls
                if x.settings["K"] > 1 and not controls[x]
            ]

    def _add_condition(
        self, condition: Condition, controls: list[Condition], varying: list[str]
    ) -> None:
        key, settings = {"env": condition.env, "label": condition.label}, condition.settings
        summary = key | {name: settings.get(name) for name in ("K", "algo", "method")}
        summary |= summarize_condition(condition)
        self.append(summary | {name: format_cell(settings.get(name)) for name in varying})
        comparisons = [compare_conditions(condition, control) for control in controls]
        self.details.append(summary | {"comparisons": comparisons, "settings": settings})
        for comparison in comparisons:
            for measure in MEASURE_TITLES:
                row = key | {"control": comparison["control"], "measure": measure}
                flags = "; ".join(comparison["flags"])
                self.comparisons.append(row | comparison[measure] | {"flags": flags})
        for _, run in sorted(condition.runs.items()):
            row = {name: getattr(run.config, name) for name in ("algo", "method", "K", "seed")}
            self.runs.append(key | row | compute_measures(run.log))

    def plot(self, name: str = "returns", path: Path | None = None) -> Any:
        """Return the Matplotlib figure `name`: "returns", "kl" or "explained_variance"."""
        name = parse_value("name", make_choice_parser(*FIGURE_COLUMNS), name)
        if not (curves := compute_curves(self.conditions, name)):
            raise InputError(f"no finished run has data for the figure {name!r}")
        if not is_matplotlib_installed():
            raise InputError(MATPLOTLIB_MISSING_MESSAGE)
        # The tables compare equal budgets, so the horizontal axis has the unit of the budget.
        is_by_iteration = all(map(has_iteration_budget, self.conditions))
        columns = [CURVE_COLUMNS.index("iteration" if is_by_iteration else "steps"), 1, 2, 3]
        curves = {key: rows[:, columns] for key, rows in curves.items()}
        x_label = "iterations" if is_by_iteration else "steps"
        return draw_comparison(name, curves, self._get_labels(), path, x_label)

    def _get_labels(self) -> list[str]:
        return [label for _, label in sorted({(run["K"], run["label"]) for run in self.runs})]

    def write_files(self, figure_format: str) -> None:
        task_count = len({run["env"] for run in self.runs})
        is_legible = len(self._get_labels()) <= MAX_CONDITIONS and task_count <= MAX_TASKS
        if not is_legible:
            limits = f"{MAX_CONDITIONS} conditions and {MAX_TASKS} tasks"
            self.notes.append(f"No figure was drawn: the limits are {limits}.")
        elif not is_matplotlib_installed():
            self.notes.append(MATPLOTLIB_MISSING_MESSAGE)
        for name in FIGURE_COLUMNS:
            points = [
                {"env": env, "label": label} | dict(zip(CURVE_COLUMNS, row))
                for (env, label), rows in compute_curves(self.conditions, name).items()
                for row in rows.tolist()
            ]
            write_csv(self.out / f"{name}.csv", points)
            if points and is_legible and is_matplotlib_installed():
                self.plot(name, self.out / f"{name}.{figure_format}")
        write_atomically(self.out / "report.md", f"{self._repr_markdown_()}\n".encode())
        write_csv(self.out / "summary.csv", self)
        write_csv(self.out / "comparisons.csv", self.comparisons)
        write_csv(self.out / "runs.csv", self.runs)

    def __repr__(self) -> str:
        return format_report(self.details, self.notes, format_text_table)

    def _repr_markdown_(self) -> str:
        notes = [escape_markdown(format_number(note)) for note in self.notes]
        return format_report(self.details, notes, format_markdown_table, "## ")


def write_csv(path: Path, records: list[Row]) -> None:
    rows = [list(records[0]), *(record.values() for record in records)] if records else []
    write_atomically(path, format_csv(rows).encode())
