"""The functions that an executor calls. Each job trains one run, in a subprocess, on one core."""

import os
import threading
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

from kfold_np.api.training import contains_training_progress, resume, train
from kfold_np.config.settings import Config
from kfold_np.storage.config_file import read_run_config, write_config
from kfold_np.storage.run_directory import (
    CHECKPOINT_FILE,
    CONFIG_FILE,
    PROGRESS_FILE,
    RUN_FILE_PATTERN,
    list_run_files,
)
from kfold_np.training.input_files import get_source_checkpoint_path
from kfold_np.utils.files import write_atomically
from kfold_np.utils.worker_pool import WorkerPool

Files = dict[str, bytes]  # File contents, keyed by file name.
SOURCE_FILE = "source.npz"  # The name of the --init-from checkpoint in the files for a worker.


def call_in_subprocess(
    cancel: threading.Event | None, function: Callable[..., Any], *args: Any
) -> Any:
    """Call `function` in a subprocess with one BLAS thread, to isolate a crash.

    The subprocess exits when its parent does.
    """
    with WorkerPool(1, cancel) as pool:
        return pool.map_in_processes(function, *([arg] for arg in args))[0]


def call_on_worker(function: Callable[..., Any], *args: Any) -> Any:
    """Call `function` through `call_in_subprocess` on a Dask worker."""
    # Dask's nanny sets this variable, which makes glibc release freed memory to the kernel.
    os.environ.pop("MALLOC_TRIM_THRESHOLD_", None)
    return call_in_subprocess(None, function, *args)


def train_or_resume(config: Config, path: Path, time_limit_seconds: float) -> None:
    """Train the run in `path` to its budget, or pause it after `time_limit_seconds`."""
    deadline = perf_counter() + time_limit_seconds

    def is_past_deadline(row: dict[str, Any]) -> bool:
        return perf_counter() > deadline

    if contains_training_progress(path):
        steps, iterations = config.steps, config.iterations
        resume(path, steps=steps, iterations=iterations, workers=1, callback=is_past_deadline)
    else:
        train(config.with_settings(out=str(path), workers=1), callback=is_past_deadline)


def train_from_files(config: Config, files: Files, time_limit_seconds: float) -> Files:
    """Train on a worker that shares no file system with the client, and return the run's files."""
    with TemporaryDirectory(prefix="kfold-np-") as directory:
        path, worker_config = Path(directory), config
        write_run_files(files, path)
        if SOURCE_FILE in files:
            (path / SOURCE_FILE).write_bytes(files[SOURCE_FILE])
            worker_config = config.with_settings(init_from=path / SOURCE_FILE)
        call_on_worker(train_or_resume, worker_config, path, time_limit_seconds)
        if SOURCE_FILE in files:
            stored, record = read_run_config(path)
            write_config(path, stored.with_settings(init_from=config.init_from), record)
        return {file.name: file.read_bytes() for file in list_run_files(path)}


def read_job_files(config: Config, path: Path) -> Files:
    """Return the files that a worker requires to resume the run in `path`, or to start it."""
    if (path / CHECKPOINT_FILE).exists():
        names = CONFIG_FILE, PROGRESS_FILE, CHECKPOINT_FILE
        return {name: (path / name).read_bytes() for name in names}
    if config.init_from:
        return {SOURCE_FILE: get_source_checkpoint_path(config.init_from).read_bytes()}
    return {}


def write_run_files(files: Files, path: Path) -> None:
    """Write `files` to `path`, the checkpoint last, so that the job is repeated after a crash."""
    order = {CONFIG_FILE: 0, CHECKPOINT_FILE: 2}
    for name in sorted(filter(RUN_FILE_PATTERN.fullmatch, files), key=lambda x: order.get(x, 1)):
        write_atomically(path / name, files[name])
