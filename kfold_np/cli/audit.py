"""The `audit` command."""

import json
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from time import perf_counter
from typing import Any

from kfold_np.cli.arguments import ArgumentParser
from kfold_np.cli.display import check_figure_path, print_imports
from kfold_np.config.options import format_flag
from kfold_np.config.settings import parse_setting
from kfold_np.errors import InputError
from kfold_np.utils.cpu import get_usable_core_count
from kfold_np.utils.imports import import_object
from kfold_np.utils.progress_line import ProgressLine
lazy from kfold_np.api.run import load
lazy from kfold_np.audit.checker.estimators import check_unbiased
lazy from kfold_np.audit.exact import audit_mdp
lazy from kfold_np.audit.mdp import BUILT_IN, make_mdp, parse_trajectory_count, read_mdp_fields
lazy from kfold_np.audit.measured import audit_run
lazy from kfold_np.audit.measured_settings import build_audit_config, get_flag_settings
lazy from kfold_np.audit.moments import ProgressCallback
lazy from kfold_np.cli.audit_output import (
    draw_measured_audit,
    draw_step_size_audits,
    format_exact_audit,
    format_measured_audit,
    format_step_size_audits,
)
lazy from kfold_np.plotting.figures import MATPLOTLIB_MISSING_MESSAGE, is_matplotlib_installed
lazy from kfold_np.utils.worker_pool import WorkerPool

SUMMARY = "each estimator's bias and variance: exact on a small MDP, or measured at a run"
COMMAND_OPTIONS = ("estimator", "mdp", "trajectories", "iteration", "batches", "out", "max_kl")
EXACT_AUDIT_OPTIONS = {"mdp", "trajectories", "K", "baseline", "workers"}
CHECK_OPTIONS = {"estimator", "mdp", "trajectories", "gamma", "workers"}


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [RUN | --estimator MODULE:NAME] [--mdp FILE] [options]"
    parser.add_path("run", "RUN", "measure at this run's policy", nargs="?")
    parser.add_iteration()
    parser.add_json()
    parser.add_argument("--estimator", metavar="MODULE:NAME", help="exact: check your own for bias")
    parser.add_path("--mdp", "FILE", "exact: your own MDP, as JSON")
    parser.add_integer("trajectories", 2, 64, "exact: trajectories in a batch (4; K is 2)")
    parser.add_integer("batches", 4, 10_000, "measured: batches to compare the conditions on")
    parser.add_argument(
        "--max-kl",
        nargs="+",
        metavar="KL",
        help="measured: the step size δ; several draw the error against δ, for the run's "
        "baseline and a memorizing one",
    )
    parser.add_path("--out", "FILE", "measured: the figure, if not in the run directory")
    parser.add_settings(get_flag_settings() - {"max_kl"})


def run_command(args: Namespace) -> dict[str, Any]:
    if not args.run and len(args.max_kl or []) > 1 and Path(args.max_kl[-1]).expanduser().is_dir():
        # argparse parses a trailing RUN as a value of --max-kl.
        args.run = Path(args.max_kl.pop()).expanduser()
    given = [name for name in COMMAND_OPTIONS if getattr(args, name) is not None]
    for name in [*given, *args.settings]:
        if args.run and name in ("estimator", "mdp", "trajectories"):
            raise InputError(f"{format_flag(name)} cannot be combined with a RUN")
        if not args.run and args.estimator and name not in CHECK_OPTIONS:
            raise InputError(f"{format_flag(name)} cannot be combined with --estimator")
        if not args.run and not args.estimator and name not in EXACT_AUDIT_OPTIONS:
            raise InputError(f"{format_flag(name)} requires a RUN")
    if args.run:
        return _run_measured_audit(args)
    return _run_estimator_check(args) if args.estimator else _run_exact_audit(args)


@contextmanager
def _show_progress(delay_seconds: float = 4.0) -> Iterator[ProgressCallback]:
    """Yield a callback that updates a progress line, once `delay_seconds` have elapsed."""
    start_time = perf_counter()

    def update_line(fraction: float) -> None:
        if perf_counter() - start_time >= delay_seconds:
            line.update(fraction)

    with closing(ProgressLine(interval_seconds=10)) as line:
        yield update_line


def _run_estimator_check(args: Namespace) -> dict[str, Any]:
    f, gamma = import_object(args.estimator), args.settings.get("gamma")
    with _show_progress() as show:
        result = check_unbiased(f, gamma, args.trajectories, args.mdp, show=show)
    print(result)
    if result.counterexample:
        print(f"\n{result.working()}")
    if result.counterexample and not args.mdp:
        print(f"\nThe counterexample, for --mdp FILE:\n{json.dumps(result.counterexample)}")
    return result.as_dict()


def _run_exact_audit(args: Namespace) -> dict[str, Any]:
    fields = read_mdp_fields(args.mdp) if args.mdp else BUILT_IN
    settings = {name: parse_setting(name, value) for name, value in args.settings.items()}
    K, baseline = settings.get("K", 2), settings.get("baseline")
    worker_count, default_N = settings.get("workers") or get_usable_core_count(), 4
    if baseline:  # A plugin cannot run on workers, so a smaller N limits the number of fits.
        worker_count, default_N = 1, 3
    N = args.trajectories or parse_trajectory_count(fields.get("trajectories"))
    N = N or min(max(default_N, K), 24)
    with WorkerPool(worker_count) as pool, _show_progress() as on_progress:
        result = audit_mdp(make_mdp(fields), N, K, pool.map, baseline, on_progress)
    print(format_exact_audit(result))
    return result


def _run_measured_audit(args: Namespace) -> dict[str, Any]:
    run, settings = load(args.run, args.iteration), dict(args.settings)
    step_sizes = [None if text == "none" else text for text in args.max_kl or []]
    has_several = len(step_sizes) > 1
    if step_sizes:
        settings["max_kl"] = step_sizes if has_several else step_sizes[0]
    suffix = "-step-sizes" if has_several else ""
    path = args.out or args.run / f"audit-{run.checkpoint.iteration}{suffix}.png"
    check_figure_path(path)
    print_imports(build_audit_config(run.config.to_dict(), args.settings).get_imported_modules())
    if row := run.measured_by:
        iteration, mean_return = row["iteration"], row["return_mean"]
        print(f"Row {iteration} of the log measured this policy's return, {mean_return:.4g}.")
    with _show_progress(delay_seconds=0) as on_progress:
        result = audit_run(run, batches=args.batches, on_progress=on_progress, **settings)
    print("\n" + (format_step_size_audits if has_several else format_measured_audit)(result))
    if is_matplotlib_installed():
        (draw_step_size_audits if has_several else draw_measured_audit)(result, path)
    print(f"Figure: {path}" if is_matplotlib_installed() else MATPLOTLIB_MISSING_MESSAGE)
    return result
