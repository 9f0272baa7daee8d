"""Regenerate the tables and figures of the docs from the files in benchmarks/results.

The output is inserted between <!-- NAME ARGUMENTS --> and <!-- end -->. NAME is in `RENDERERS`.
"""

import re
import shutil
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import draw_learning
import draw_mechanism
import draw_shared_seeds
from formatting import format_difference, format_integer, format_return
from studies import RESULTS_DIRECTORY, TASKS, run_json_command

from kfold_np.experiments.tables import format_std_ratio
from kfold_np.utils.tables import format_markdown_table

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
type Condition = dict[str, Any]  # One object of `report --json`.

# The poster's means and ± values (Kota et al.), at K = 1, 2 and 4.
PUBLISHED_RETURNS = {
    ("trpo", "parameters"): {
        "Hopper-v4": [(727.7, 242.6), (723.7, 190.5), (721.4, 149.5)],
        "Walker2d-v4": [(911.0, 681.0), (1015.7, 327.3), (938.7, 462.1)],
        "HalfCheetah-v4": [(1595.1, 404.4), (1528.5, 406.6), (1383.8, 356.1)],
    },
    ("trpo", "gradients"): {
        "Hopper-v4": [(727.7, 242.6), (786.0, 171.1), (847.7, 274.0)],
        "Walker2d-v4": [(911.0, 681.0), (1035.0, 491.1), (1092.8, 401.2)],
        "HalfCheetah-v4": [(1595.1, 404.4), (1664.1, 337.1), (1676.1, 333.4)],
    },
    ("tnpg", "gradients"): {
        "Hopper-v4": [(331.4, 42.6), (317.3, 29.5), (344.7, 31.9)],
        "Walker2d-v4": [(299.4, 154.0), (316.6, 164.6), (336.7, 91.9)],
        "HalfCheetah-v4": [(609.5, 215.3), (445.9, 228.8), (445.9, 181.9)],
    },
}

# The conditions of the high-power study: the label in `report`, and the name in the docs.
POWER_CONDITIONS = {
    "K=4 method=parameters baseline_steps=10": "averaged parameters",
    "K=4 method=gradients baseline_steps=10": "averaged gradients",
    "K=1 baseline_steps=10": "lagged",
    "K=1 center baseline_steps=10": "centered",
    "K=1 center baseline_steps=40": "centered, equal effort",
    "K=1 same_batch baseline_steps=10": "same-batch",
}


class StudyReport(NamedTuple):
    conditions: list[Condition]
    returns_png: bytes


@cache
def build_report(study: str, pattern: str, *flags: str) -> StudyReport:
    """Run `report` on the stored runs of `study` whose names match the glob `pattern`."""
    with TemporaryDirectory() as directory:
        runs, output = Path(directory, "runs"), Path(directory, "output")
        shutil.unpack_archive(RESULTS_DIRECTORY / f"{study}.zip", runs)
        paths = sorted(runs.glob(pattern))
        conditions = run_json_command("report", *paths, "--out", output, *flags)
        return StudyReport(conditions, (output / "returns.png").read_bytes())


def format_marked_std_ratio(comparison: dict[str, Any]) -> str:
    """Format the sd ratio of `comparison`, with a † if its confidence interval excludes 1."""
    includes_one = comparison["sd_ratio_low"] <= 1 <= comparison["sd_ratio_high"]
    return format_std_ratio(comparison) + " †" * (not includes_one)


def render_poster_table(algo: str, method: str) -> str:
    conditions = {
        (condition["env"], condition["K"]): condition
        for condition in build_report("poster", f"*poster-{algo}*").conditions
        if condition["method"] in (method, None)
    }
    rows = [["task", "K", "poster", "ours", "difference from K = 1", "sd ratio", "realized KL"]]
    for env in TASKS:
        for K, published in zip((1, 2, 4), PUBLISHED_RETURNS[algo, method][env]):
            condition, comparison_cells = conditions[env, K], ["", ""]
            if K > 1:
                comparison = condition["comparisons"][0]["auc"]
                comparison_cells = [
                    format_difference(comparison),
                    format_marked_std_ratio(comparison),
                ]
            measured = condition["auc_mean"], condition["auc_std"]
            return_cells = format_return(*published), format_return(*measured)
            kl = f"{condition['kl_mean']:.3f}"
            rows.append([env if K == 1 else "", K, *return_cells, *comparison_cells, kl])
    return format_markdown_table(rows)


def load_power_conditions(*flags: str) -> dict[str, Condition]:
    by_label = {x["label"]: x for x in build_report("power", "*", *flags).conditions}
    return {name: by_label[label] for label, name in POWER_CONDITIONS.items()}


def render_power_table() -> str:
    rows = [["condition", "area", "final return", "realized KL", "steps a batch"]]
    for name, condition in load_power_conditions().items():
        auc = format_return(condition["auc_mean"], condition["auc_std"])
        final = format_return(condition["final_mean"], condition["final_std"])
        batch_size = format_integer(condition["batch_mean"])
        rows.append([name, auc, final, f"{condition['kl_mean']:.4f}", batch_size])
    return format_markdown_table(rows)


def render_power_comparisons() -> str:
    """Compare each method with each K = 1 condition, and then with the other method."""
    labels = list(POWER_CONDITIONS)
    pairs = [
        (name, comparison)
        for name, condition in load_power_conditions().items()
        for comparison in condition["comparisons"]
    ]
    pairs.sort(key=lambda pair: labels.index(pair[1]["control"]))
    gradients = load_power_conditions("--against", labels[0])["averaged gradients"]
    rows = [["condition", "against", "area", "final return", "sd ratio of the area"]]
    for name, comparison in [*pairs, ("averaged gradients", *gradients["comparisons"])]:
        control = POWER_CONDITIONS[comparison["control"]]
        differences = (format_difference(comparison[metric]) for metric in ("auc", "final"))
        rows.append([name, control, *differences, format_marked_std_ratio(comparison["auc"])])
    return format_markdown_table(rows)


def render_figure(save_figure: Callable[[Path], object], file_name: str, *caption: str) -> str:
    """Call `save_figure` to write `file_name` in the docs, and return its Markdown link."""
    save_figure(DOCS_DIRECTORY / file_name)
    return f"![{' '.join(caption)}]({file_name})"


def render_returns_figure(study: str, pattern: str, file_name: str, *caption: str) -> str:
    png = build_report(study, pattern).returns_png
    return render_figure(lambda path: path.write_bytes(png), file_name, *caption)


RENDERERS: dict[str, Callable[..., str]] = {
    "table": render_poster_table,
    "figure": render_returns_figure,
    "conditions": render_power_table,
    "comparisons": render_power_comparisons,
    "audits": draw_mechanism.render_audit_table,
    "variances": partial(render_figure, draw_mechanism.draw_variance_ratios),
    "learning": draw_learning.render_returns_table,
    "folds": draw_learning.render_folds_table,
    "shared-returns": draw_shared_seeds.render_returns_table,
    "shared-times": draw_shared_seeds.render_time_table,
    "shared-controls": draw_shared_seeds.render_controls_table,
    "shared-curves": partial(render_figure, draw_shared_seeds.draw_returns),
    "race": draw_learning.render_time_to_target_table,
    "curves": partial(render_figure, draw_learning.draw_learning_curves),
}


def render_page(page: str) -> str:
    def render_section(match: re.Match[str]) -> str:
        name, *arguments = match[1].split()
        return f"<!-- {match[1]} -->\n{RENDERERS[name](*arguments)}\n<!-- end -->"

    return re.sub(r"(?s)<!-- (.*?) -->.*?<!-- end -->", render_section, page)


if __name__ == "__main__":
    for page_path in DOCS_DIRECTORY / "results.md", DOCS_DIRECTORY / "performance.md":
        page_path.write_text(render_page(page_path.read_text("utf-8")), "utf-8")
