"""Evaluate the runs under each DIR and print a CSV row per run: python learning.py DIR…"""

import sys
from pathlib import Path

import numpy as np

from kfold_np import evaluate, load
from kfold_np.experiments.conditions import find_runs
from kfold_np.experiments.curves import average_in_bins
from kfold_np.storage.progress import compute_final_return, format_csv

STEP_BIN_EDGES = np.linspace(0, 10**6, 21)  # The column `curve` has the mean return in each bin.


def summarize_run(run_directory: Path) -> dict[str, object]:
    run = load(run_directory)
    config, curve = run.config, average_in_bins(run.progress, "return_mean", STEP_BIN_EDGES)
    control = " same-batch" if config.same_batch else " lagged" if config.K == 1 else ""
    return {
        "env": config.env,
        "recipe": (config.preset or "default") + control,
        "seed": config.seed,
        "training": round(compute_final_return(run.progress), 1),
        "deterministic": round(evaluate(run, deterministic=True)["return_mean"], 1),
        "curve": " ".join(f"{value:.4g}" for value in curve),
    }


if __name__ == "__main__":
    rows = [summarize_run(path) for path in find_runs(list(map(Path, sys.argv[1:])))]
    print(format_csv([rows[0], *(row.values() for row in rows)]), end="")
