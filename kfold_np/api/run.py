"""A stored run. Loading a run imports no module referenced in config.json."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from kfold_np.config.settings import ResolvedConfig
from kfold_np.errors import InputError
from kfold_np.numerics import Array
from kfold_np.plotting.figures import draw_run
from kfold_np.sampling.actor import Actor
from kfold_np.storage.best_checkpoint import BestCheckpointTracker
from kfold_np.storage.checkpoint import Checkpoint, load_checkpoint
from kfold_np.storage.config_file import Record, read_run_config
from kfold_np.storage.progress import Columns, read_progress
from kfold_np.storage.run_directory import CHECKPOINT_FILE, PROGRESS_FILE, get_checkpoint_name
from kfold_np.utils.imports import is_import_path
from kfold_np.utils.parsing import parse_iteration, parse_value


@dataclass(frozen=True, repr=False)
class Run:
    path: Path
    config: ResolvedConfig
    record: Record  # The provenance metadata in config.json, such as `command` and `versions`.
    checkpoint: Checkpoint

    @property
    def policy(self) -> Actor:
        """`policy(obs)` returns the mode for a raw observation; `policy(obs, rng)` samples."""
        return self.checkpoint.actor

    @property
    def theta(self) -> Array:
        return self.checkpoint.actor.theta

    @cached_property
    def progress(self) -> Columns:
        """The columns of progress.csv, up to the checkpoint."""
        return read_progress(self.path / PROGRESS_FILE, up_to=self.checkpoint.iteration)

    @cached_property
    def measured_by(self) -> dict[str, Any] | None:
        """The progress.csv row of iteration + 1, whose episodes this policy sampled, or None."""
        index = self.checkpoint.iteration
        try:
            log = read_progress(self.path / PROGRESS_FILE, up_to=index + 1)
        except InputError:  # The policy is usable without its log.
            return None
        if len(log["steps"]) <= index:
            return None
        return {name: column[index].item() for name, column in log.items()}

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """Return a figure of the return, KL and explained variance, or save it to `path`."""
        config, object_names = self.config, self.record["python_objects"]
        rule = config.algo if is_import_path(config.algo) else config.algo.upper()
        env, rule = object_names.get("env", config.env), object_names.get("rule", rule)
        title = f"{env}, {rule}, K = {config.K}, seed {config.seed}"
        return draw_run(title, self.progress, None if path is None else Path(path).expanduser())

    def __repr__(self) -> str:
        checkpoint = self.checkpoint
        text = f"{self.path}: {checkpoint.iteration} iterations, {checkpoint.step_count:,} steps"
        if row := self.measured_by:
            text += f"; row {row['iteration']} measured its return, {row['return_mean']:.4g}"
        return f"<Run {text}>"


def load(path: str | os.PathLike[str], iteration: int | str | None = None) -> Run:
    """Load the run at `path`. `iteration` is None (latest), "best", or a retained iteration."""
    path = Path(path).expanduser().absolute()
    config, record = read_run_config(path)
    if iteration is None:
        return Run(path, config, record, load_checkpoint(path / CHECKPOINT_FILE))
    iteration = parse_value("iteration", parse_iteration, iteration)
    if iteration == "best":
        return Run(path, config, record, load_checkpoint(_find_best_checkpoint(path)))
    for name in get_checkpoint_name(iteration), CHECKPOINT_FILE, get_checkpoint_name("best"):
        if (path / name).exists():
            checkpoint = load_checkpoint(path / name)
            if checkpoint.iteration == iteration:
                return Run(path, config, record, checkpoint)
    raise InputError(f"{path} has no checkpoint of iteration {iteration}: see --keep-every")


def _find_best_checkpoint(path: Path) -> Path:
    """Return checkpoint-best.npz or, if it is missing, the highest-scoring numbered checkpoint."""
    if (path / get_checkpoint_name("best")).exists():
        return path / get_checkpoint_name("best")
    scores = BestCheckpointTracker(read_progress(path / PROGRESS_FILE)).scores
    kept = [(x, i) for i, x in enumerate(scores) if (path / get_checkpoint_name(i)).exists()]
    if not kept:
        raise InputError(f"{path} has no best checkpoint: omit --iteration to use the latest")
    return path / get_checkpoint_name(max(kept)[1])
