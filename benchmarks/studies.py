"""Run one of the studies of docs/results.md, and store its results in benchmarks/results.

Repeat the command to resume after an interruption. draw.py renders the tables and figures.
"""

import argparse
import csv
import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from kfold_np.experiments.report import write_csv

RESULTS_DIRECTORY = Path(__file__).parent / "results"
TASKS = ["Hopper-v4", "Walker2d-v4", "HalfCheetah-v4"]

# The settings of release 0.1.0, which produced the stored results.
PINNED_FLAGS = (
    "--gamma 0.995 --log-std 0 --narrow-to 1 --batch-size 5000 --baseline-minibatch none "
    "--baseline-rate 1 --cg-stride 1 --damping 0.1"
)
POSTER_FLAGS = f"--env {' '.join(TASKS)} --K 1 2 4 --seed 0 1 2 3 4"
POWER_FLAGS = (
    f"--env Hopper-v4 --steps 5e5 {PINNED_FLAGS} --match-kl --max-kl 0.03 --min-episodes 4 "
    f"--seed {' '.join(map(str, range(1000, 1030)))}"
)
SWEEP_FLAGS = {
    "poster": [
        f"{POSTER_FLAGS} --preset poster-tnpg --iterations 200",
        f"{POSTER_FLAGS} --preset poster-trpo --iterations 40 --method parameters",
        f"{POSTER_FLAGS} --preset poster-trpo --iterations 40 --method gradients",
    ],
    "power": [
        f"{POWER_FLAGS} --K 4 --method parameters gradients",
        f"{POWER_FLAGS} --K 1 --center false true",
        f"{POWER_FLAGS} --K 1 --center --baseline-steps 40",
        f"{POWER_FLAGS} --K 1 --same-batch",
    ],
}

STAGE_FLAGS = {"early": "--iteration 20", "late": ""}
BASELINE_FLAGS = {
    "weak": "--baseline-steps 1",
    "default": "",
    "overfitting": "--baseline-hidden 64,64 --baseline-steps 400 --baseline-minibatch 240 "
    "--baseline-lr 0.003",
}
STEP_KLS = [0.003, 0.03, 0.3]
AUDITS = [
    *product(TASKS, STAGE_FLAGS, BASELINE_FLAGS, STEP_KLS, [0]),
    # Seed 0 suggested a bias for K = 4 with these settings, so seed 1 replicates the audit.
    *product(TASKS, STAGE_FLAGS, ["overfitting"], [0.3], [1]),
]


def run_command(*arguments: object, capture_output: bool = False) -> str:
    """Run the kfold-np command line, and exit if it fails."""
    command = [sys.executable, "-m", "kfold_np", *map(str, arguments)]
    result = subprocess.run(command, text=True, capture_output=capture_output)
    if result.returncode:
        sys.exit(result.stderr or result.returncode)
    return result.stdout


def run_json_command(*arguments: object) -> Any:
    return json.loads(run_command(*arguments, "--json", capture_output=True))


@cache
def load_results(study: str) -> list[dict[str, str]]:
    with (RESULTS_DIRECTORY / f"{study}.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def select_results(study: str, **filters: object) -> list[dict[str, str]]:
    """Return the rows whose columns have the values in `filters`."""
    expected = {column: str(value) for column, value in filters.items()}
    return [row for row in load_results(study) if expected.items() <= row.items()]


def run_sweep_study(study: str, runs_directory: Path) -> None:
    for flags in SWEEP_FLAGS[study]:
        run_command("sweep", *flags.split(), "--out", runs_directory)
    save_results(study, runs_directory)


def save_results(study: str, runs_directory: Path) -> None:
    """Write STUDY.csv, with a row for each run, and STUDY.zip, with each run's config and log."""
    with TemporaryDirectory() as output_directory:
        run_json_command("report", runs_directory, "--out", output_directory)
        shutil.copy(Path(output_directory, "runs.csv"), RESULTS_DIRECTORY / f"{study}.csv")
    paths = [*runs_directory.glob("*/config.json"), *runs_directory.glob("*/progress.csv")]
    with ZipFile(RESULTS_DIRECTORY / f"{study}.zip", "w") as archive:
        for path in sorted(paths):
            # A fixed timestamp makes the archive reproducible.
            entry = ZipInfo(str(path.relative_to(runs_directory)))
            archive.writestr(entry, path.read_bytes(), ZIP_DEFLATED)


def run_mechanism_study(runs_directory: Path) -> None:
    flags = f"{PINNED_FLAGS} --max-kl 0.15 --keep-every 20"
    run_command("sweep", "--env", *TASKS, *flags.split(), "--out", runs_directory)
    rows = []
    for env, stage, baseline, kl, seed in AUDITS:
        (run,) = runs_directory.glob(f"{env}_*")
        cache_path = run / f"audit_{stage}_{baseline}_{kl}_{seed}.json"
        if not cache_path.exists():
            print(cache_path, flush=True)
            flags = f"{STAGE_FLAGS[stage]} {BASELINE_FLAGS[baseline]} --match-kl --max-kl {kl}"
            audit = run_json_command("audit", run, *flags.split(), "--batches", 60, "--seed", seed)
            cache_path.write_text(json.dumps(audit))
        settings = {"env": env, "stage": stage, "baseline": baseline, "max_kl": kl, "seed": seed}
        rows += [settings | row for row in flatten_audit(json.loads(cache_path.read_text()))]
    write_csv(RESULTS_DIRECTORY / "mechanism.csv", rows)


def flatten_audit(audit: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield a row per condition. A symmetric interval is stored as its half-width, NAME_half."""
    for condition, metrics in audit.pop("estimators").items():
        row = audit | {"condition": condition}
        for name, value in metrics.items():
            if name.endswith("_interval"):
                name, value = name.replace("_interval", "_half"), (value[1] - value[0]) / 2
            row[name] = float(f"{value:.5g}")
        yield row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=[*SWEEP_FLAGS, "mechanism"])
    parser.add_argument("--runs", type=Path, default="runs", help="the study's parent directory")
    args = parser.parse_args()
    if args.study == "mechanism":
        run_mechanism_study(args.runs / args.study)
    else:
        run_sweep_study(args.study, args.runs / args.study)
