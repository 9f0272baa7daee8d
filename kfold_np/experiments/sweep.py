"""`sweep`: train every run of a grid to its budget."""

import os
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from kfold_np.errors import InputError, RunError
from kfold_np.experiments.conditions import Row, compute_measures, format_cell
from kfold_np.experiments.directories import assign_directories, get_budget, read_budget_fraction
from kfold_np.experiments.executors import (
    POLL_INTERVAL_SECONDS,
    DaskExecutor,
    Executor,
    LocalExecutor,
)
from kfold_np.experiments.grid import expand_grid, parse_axis
from kfold_np.experiments.inspection import RunRequest, inspect_runs
from kfold_np.experiments.jobs import write_run_files
from kfold_np.storage.config_file import read_base_settings, read_run_config, write_config
from kfold_np.storage.identity import FINGERPRINT_KEYS
from kfold_np.storage.progress import read_progress
from kfold_np.storage.run_directory import PROGRESS_FILE
from kfold_np.utils.files import check_locks, lock_directory
from kfold_np.utils.parsing import make_integer_parser, parse_text, parse_value
from kfold_np.utils.progress_line import ProgressLine


def sweep(
    *,
    out: str | os.PathLike[str],
    config: str | os.PathLike[str] | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
    **settings: Any,
) -> list[Row]:
    """Train every combination, as in sweep(env="Hopper-v4", K=[1, 4], seed=range(5), out="study").

    Stored runs in `out` are skipped, resumed or extended. If a run fails, the others continue, and
    then RunError lists the causes.

    Args:
        out: the parent directory of the runs.
        config: a stored run or a JSON file, from which to take the defaults.
        jobs: the number of concurrent runs; by default one per core, or 1 for a user's environment.
        scheduler: the address of a Dask scheduler.
        progress: print a line for each run, and a progress line.
        settings: keywords of `Config`, each with one value or an iterable of values.

    Returns:
        A flat record for each run: env, K, seed, the given settings, the measures and the path.
    """
    if (workers := parse_axis("workers", settings.pop("workers", 1))) != [1]:
        raise InputError(
            f"--workers must be 1 in a sweep, got {workers}: use --jobs for parallelism"
        )
    directory = _parse_path("--out", out)
    base = read_base_settings(None if config is None else _parse_path("--config", config))
    jobs = None if jobs is None else parse_value("--jobs", make_integer_parser(1, 10_000), jobs)
    configs = expand_grid(settings, base)
    executor = DaskExecutor(jobs, scheduler) if scheduler else LocalExecutor(jobs)
    with closing(executor), lock_directory(directory), closing(_Display(progress)) as display:
        runs = assign_directories(inspect_runs(configs, executor), directory)
        display.print_line(f"Distinct runs in {directory}: {len(runs)}")
        status = _read_status(runs)
        pending = [runs[path] for path in status.fractions]
        serial_envs = [x.config.env for x in pending if not (x.is_builtin or x.config.num_envs)]
        if serial_envs and len(pending) > 1 and not (scheduler or jobs):
            executor.job_limit = 1
            display.print_line(
                f"One run at a time, because instances of {serial_envs[0]} may share state. "
                "If they do not, --jobs N is faster."
            )
        _run_jobs(runs, status, executor, display)
        for path in status.skipped + status.finished:
            if runs[path].has_random_constructor:
                _remove_fingerprint(path)
        display.print_line(
            f"{len(status.finished)} finished, {len(status.skipped)} skipped as already finished, "
            f"{len(status.failed)} failed."
        )
    if status.failed:
        causes = "".join(f"\n{path.name}: {cause}" for path, cause in status.failed.items())
        raise RunError(f"{len(status.failed)} of {status.run_count} runs failed{causes}")
    return [_summarize_run(path, ["env", "K", "seed", *settings]) for path in runs]


@dataclass
class _Status:
    run_count: int
    # The runs that finished before this sweep started.
    skipped: list[Path] = field(default_factory=list)
    finished: list[Path] = field(default_factory=list)
    failed: dict[Path, str] = field(default_factory=dict)
    # The completed budget fraction of each run that is not in `skipped`.
    fractions: dict[Path, float] = field(default_factory=dict)

    @contextmanager
    def record_failure(self, path: Path) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.failed[path] = str(error) or type(error).__name__
            self.fractions.pop(path, None)


class _Display:
    """Prints a line for each completed run, above a progress line for the sweep."""

    def __init__(self, is_enabled: bool) -> None:
        self.is_enabled, self.line = is_enabled, ProgressLine(interval_seconds=30)
        self.printed_paths: set[Path] = set()

    def print_line(self, text: str) -> None:
        if self.is_enabled:
            self.line.print_message(text)

    def show_status(self, status: _Status) -> None:
        for outcome, paths in (("done", status.finished), ("FAILED", status.failed)):
            for path in paths:
                if path not in self.printed_paths:
                    self.print_line(f"{outcome:7}{path.name}")
                    self.printed_paths.add(path)
        if self.is_enabled and status.fractions:
            text = f"{len(status.skipped + status.finished)} of {status.run_count} runs finished"
            self.line.update(fmean(status.fractions.values()), text)

    def close(self) -> None:
        self.line.close()


def _parse_path(flag: str, value: Any) -> Path:
    return Path(parse_value(flag, parse_text, value)).expanduser()


def _read_status(runs: dict[Path, RunRequest]) -> _Status:
    status = _Status(len(runs))
    for path, request in runs.items():
        with status.record_failure(path):
            if request.identity is None:
                raise RunError(request.error)
            fraction = read_budget_fraction(request.config, path)
            if fraction == 1 and get_budget(read_run_config(path)[0]) == get_budget(request.config):
                status.skipped.append(path)
            else:
                status.fractions[path] = fraction
    return status


def _run_jobs(
    runs: dict[Path, RunRequest], status: _Status, executor: Executor, display: _Display
) -> None:
    running: dict[Future[Any], Path] = {}
    queue = list(status.fractions)[::-1]
    while queue or running:
        executor.check_connection()
        while queue and len(running) < executor.job_limit:
            with status.record_failure(path := queue.pop()):
                check_locks(path)
                running[executor.submit_run(runs[path].config, path)] = path
        display.show_status(status)
        for future in wait(running, POLL_INTERVAL_SECONDS, FIRST_COMPLETED).done:
            if future.cancelled():  # Dask cancels every job when it loses its scheduler.
                executor.check_connection()
            with status.record_failure(path := running.pop(future)):
                if files := future.result():
                    with lock_directory(path):
                        write_run_files(files, path)
                status.fractions[path] = read_budget_fraction(runs[path].config, path)
                (status.finished if status.fractions[path] == 1 else queue).append(path)
        if isinstance(executor, LocalExecutor):  # A local job writes its checkpoints directly.
            for path in running.values():
                status.fractions[path] = read_budget_fraction(runs[path].config, path)
    display.show_status(status)


def _remove_fingerprint(path: Path) -> None:
    """Remove the environment fingerprint from the config of the run in `path`.

    The fingerprint of a random constructor would assign each seed to a separate condition.
    """
    config, record = read_run_config(path)
    environment = {
        key: x for key, x in record["environment"].items() if key not in FINGERPRINT_KEYS
    }
    write_config(path, config, record | {"environment": environment})


def _summarize_run(path: Path, setting_names: list[str]) -> Row:
    config, _ = read_run_config(path)
    settings = {name: format_cell(getattr(config, name)) for name in setting_names}
    return settings | compute_measures(read_progress(path / PROGRESS_FILE)) | {"path": str(path)}
