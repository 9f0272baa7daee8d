"""The training loop, which calls `run_iteration` and writes the run's files."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from kfold_np.storage.best_checkpoint import BestCheckpointTracker
from kfold_np.storage.checkpoint import Checkpoint, save_checkpoint
from kfold_np.storage.progress import truncate_progress_log
from kfold_np.storage.run_directory import CHECKPOINT_FILE, PROGRESS_FILE, get_checkpoint_name
from kfold_np.storage.tensorboard import TensorBoardWriter
from kfold_np.training.display import ProgressDisplay, format_header
from kfold_np.training.initialization import create_initial_checkpoint
from kfold_np.training.iteration import run_iteration
from kfold_np.training.learner import Learner

# Receives each progress.csv row after its checkpoint is written. Only a True result stops the run.
Callback = Callable[[dict[str, Any]], object]


def train_to_budget(
    learner: Learner,
    path: Path,
    checkpoint: Checkpoint | None,
    start_time: float,
    progress: bool,
    callback: Callback | None,
) -> None:
    """Train from `checkpoint` (or iteration 0) until the budget is exhausted or `callback` stops.

    A row is logged before its checkpoint is written. If the process is killed between the writes,
    the extra row is truncated on resume, and the repeated iteration produces the same result.
    """
    config = learner.config
    log = truncate_progress_log(path / PROGRESS_FILE, checkpoint.iteration if checkpoint else 0)
    tracker = BestCheckpointTracker(log.columns)
    start_time -= log.columns["seconds"].max(initial=0)
    if checkpoint is None:
        checkpoint = create_initial_checkpoint(learner)
        save_checkpoint(checkpoint, path / CHECKPOINT_FILE)
    with ExitStack() as stack:
        callbacks: list[Callback] = []
        if progress:
            print(format_header(learner, checkpoint, path), end="\n\n")
            callbacks.append(stack.enter_context(closing(ProgressDisplay(config))).show_row)
        if config.tensorboard:
            callbacks.append(TensorBoardWriter(path).write_row)
        callbacks += [callback] if callback is not None else []
        while not config.is_budget_exhausted(checkpoint.iteration, checkpoint.step_count):
            previous = checkpoint
            checkpoint, row = run_iteration(learner, previous)
            row["seconds"] = round(perf_counter() - start_time, 4)
            log.append_row(row)
            # The row's episodes were sampled by the previous checkpoint's policy.
            if tracker.add_row(row["groups"], row["return_mean"], row["return_std"]):
                save_checkpoint(previous, path / get_checkpoint_name("best"))
            if config.keep_every and checkpoint.iteration % config.keep_every == 0:
                save_checkpoint(checkpoint, path / get_checkpoint_name(checkpoint.iteration))
            save_checkpoint(checkpoint, path / CHECKPOINT_FILE)
            results = [function(row) for function in callbacks]
            if any(result is True or result is np.True_ for result in results):
                break
