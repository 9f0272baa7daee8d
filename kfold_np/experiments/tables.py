"""Formatting the objects of `report --json` as tables, in plain text or Markdown."""

from collections.abc import Callable

from kfold_np.experiments.conditions import Row
from kfold_np.utils.tables import Rows, format_interval, format_mean_and_std

MEASURE_TITLES = {"auc": "Area under the curve", "final": "Final return"}
MAX_OVERVIEW_CONDITIONS = 8


def format_report(
    details: list[Row], notes: list[str], format_table: Callable[[Rows], str], heading: str = ""
) -> str:
    tables = {
        "Area under the curve, mean ± sd over seeds": _build_overview_table(details),
        "Each condition": _build_condition_table(details),
    }
    for measure, title in MEASURE_TITLES.items():
        tables[f"{title}, compared"] = _build_comparison_table(details, measure)
    parts = [f"{heading}{title}\n\n{format_table(x)}" for title, x in tables.items() if len(x) > 1]
    return "\n\n".join([*parts, "\n".join(f"- {note}" for note in notes)]).strip()


def format_std_ratio(comparison: Row) -> str:
    """Format the ratio of standard deviations and its interval, to two significant digits."""
    values = (comparison[name] for name in ("sd_ratio", "sd_ratio_low", "sd_ratio_high"))
    return format_interval(*(None if x is None else float(f"{x:.2g}") for x in values))


def _build_overview_table(details: list[Row]) -> Rows:
    """Build a table from `details`, with a row for each task and a column for each condition."""
    labels = [label for _, label in sorted({(x["K"], x["label"]) for x in details})]
    if len(labels) > MAX_OVERVIEW_CONDITIONS:
        return []
    cells = {
        (x["env"], x["label"]): format_mean_and_std(x["auc_mean"], x["auc_std"]) for x in details
    }
    envs = dict.fromkeys(x["env"] for x in details)
    return [["task", *labels], *([env, *(cells.get((env, x)) for x in labels)] for env in envs)]


def _build_condition_table(details: list[Row]) -> Rows:
    header = ["task", "condition", "seeds", "AUC", "final return", "realized KL", "batch size"]
    rows = [[*header, "AUC IQM [95%]"]]
    for x in details:
        seeds = f"{x['seeds']} (+{x['unfinished']} unfinished)" if x["unfinished"] else x["seeds"]
        returns = [
            format_mean_and_std(x[f"{name}_mean"], x[f"{name}_std"]) for name in MEASURE_TITLES
        ]
        iqm = format_interval(x["auc_iqm"], x["auc_iqm_low"], x["auc_iqm_high"])
        rows.append([x["env"], x["label"], seeds, *returns, x["kl_mean"], x["batch_mean"], iqm])
    has_iqm = any(x["auc_iqm"] is not None for x in details)
    return rows if has_iqm else [row[:-1] for row in rows]


def _build_comparison_table(details: list[Row], measure: str) -> Rows:
    titles = ["difference [95% Welch]", "P(better)", "verdict", "sd ratio [95%]"]
    rows = [["task", "condition", "control", *titles]]
    for condition in details:
        for comparison in condition["comparisons"]:
            result = comparison[measure]
            rows.append(
                [
                    *(condition["env"], condition["label"], comparison["control"]),
                    format_interval(result["difference"], result["low"], result["high"]),
                    f"{result['probability_of_improvement']:.2f}",
                    "; ".join([result["verdict"], *comparison["flags"]]),
                    format_std_ratio(result),
                ]
            )
    return rows
