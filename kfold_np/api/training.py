"""`train` and `resume`."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import Any

from kfold_np.api.run import Run, load
from kfold_np.config.settings import Config, merge_settings
from kfold_np.core.steps import StepRule
from kfold_np.envs.factory import EnvFactory
from kfold_np.errors import InputError
from kfold_np.plotting.figures import is_matplotlib_installed
from kfold_np.storage.checkpoint import Checkpoint, load_checkpoint
from kfold_np.storage.config_file import Record, read_run_config, write_config
from kfold_np.storage.progress import read_progress
from kfold_np.storage.run_directory import (
    CHECKPOINT_FILE,
    CONFIG_FILE,
    CURVES_FILE,
    PROGRESS_FILE,
    create_run_directory,
    get_checkpoint_name,
    list_run_files,
)
from kfold_np.storage.tensorboard import require_tensorboard
from kfold_np.training.components import UserComponents
from kfold_np.training.input_files import (
    find_env_paths,
    inherit_policy_settings,
    make_paths_absolute,
    stat_env_paths,
)
from kfold_np.training.learner import open_learner
from kfold_np.training.loop import Callback, train_to_budget
from kfold_np.training.record import (
    check_checkpoint,
    compute_digests,
    make_learner_record,
    require_components,
)
from kfold_np.training.resumption import open_resumed_learner
from kfold_np.utils.files import lock_directory, read_json_object


def train(
    config: Config,
    env: EnvFactory | None = None,
    baseline: Any = None,
    rule: StepRule | None = None,
    advantages: Callable[..., Any] | None = None,
    *,
    progress: bool = False,
    callback: Callback | None = None,
) -> Run:
    """Train a new run in `config.out`, or in a new directory under runs/.

    Args:
        config: the settings.
        env: a function that returns an environment, instead of `config.env`.
        baseline: a baseline or a regressor, or a factory of one, instead of `config.baseline`.
        rule: a step rule, instead of `config.algo`.
        advantages: an advantage function, instead of cross-fitting.
        progress: print a header and a progress line.
        callback: receives each row of progress.csv after it is written.
            Returning True stops the run.
    """
    start_time, components = perf_counter(), UserComponents(env, baseline, rule, advantages)
    if env is not None and not callable(env):
        raise InputError(f"env must be a function that returns an environment, got {env!r:.60}")
    if config.tensorboard:
        require_tensorboard()
    prepared = inherit_policy_settings(make_paths_absolute(config))
    initial_stats, digests = stat_env_paths(prepared), compute_digests(prepared, components)
    with open_learner(prepared, components) as learner:
        for wrapper in learner.task.normalizing_wrappers:
            raise InputError(
                f"remove the wrapper {wrapper}: its running statistics are not stored with the "
                "policy, and training is invariant to the scales of observations and rewards"
            )
        path = Path(config.out).expanduser() if config.out else create_run_directory(learner.config)
        with lock_directory(path), _annotate_interrupt(path):
            if contains_training_progress(path):
                raise InputError(
                    f"{path} already contains a run: resume it, or choose another --out"
                )
            (path / CHECKPOINT_FILE).unlink(missing_ok=True)
            record = make_learner_record(learner, config, components, initial_stats, digests)
            write_config(path, learner.config, record)
            with _exclude_output_directories(path, learner.config, record):
                train_to_budget(learner, path, None, start_time, progress, callback)
            return _load_and_plot(path)


def resume(
    path: str | os.PathLike[str],
    env: EnvFactory | None = None,
    baseline: Any = None,
    rule: StepRule | None = None,
    advantages: Callable[..., Any] | None = None,
    *,
    steps: int | None = None,
    iterations: int | None = None,
    workers: int | None = None,
    num_envs: int | None = None,
    progress: bool = False,
    callback: Callback | None = None,
) -> Run:
    """Resume the run at `path` until its stored budget, or a new total of `steps` or `iterations`.

    `env`, `baseline`, `rule`, `advantages`, `progress` and `callback` are as in `train`. `workers`
    and `num_envs` are as in `Config`.
    """
    start_time, components = perf_counter(), UserComponents(env, baseline, rule, advantages)
    path = Path(path).expanduser()
    read_run_config(path)  # Validate the path before the lock creates the directory.
    with lock_directory(path), _annotate_interrupt(path):
        stored, record = read_run_config(path)
        require_components(list(record["python_objects"]), list(components.to_dict()), "resume")
        changes = {"steps": steps, "iterations": iterations, "num_envs": num_envs}
        changes = {name: value for name, value in changes.items() if value is not None}
        config = Config(**merge_settings(stored.to_dict(), changes), workers=workers)
        if config.tensorboard:
            require_tensorboard()
        # A run that stopped before its first checkpoint restarts, with the same result.
        has_started = (path / CHECKPOINT_FILE).exists() or _has_updates(path)
        checkpoint = load_checkpoint(path / CHECKPOINT_FILE) if has_started else None
        if checkpoint and config.to_dict() != stored.to_dict():
            _check_new_budget(config, checkpoint, path)
        with open_resumed_learner(config, components, record, has_started) as (learner, updated):
            if checkpoint:
                check_checkpoint(learner, checkpoint, path)
                actor = replace(checkpoint.actor, spaces=learner.task.spaces)
                checkpoint = replace(checkpoint, actor=actor)
            if (config.to_dict(), updated) != (stored.to_dict(), record):
                write_config(path, config, updated)
            with _exclude_output_directories(path, config, updated):
                train_to_budget(learner, path, checkpoint, start_time, progress, callback)
        return _load_and_plot(path)


def contains_training_progress(path: Path) -> bool:
    """Return whether `path` contains run files, other than those of a run with zero updates."""
    if not list_run_files(path):
        return False
    try:
        is_run = "versions" in read_json_object(path / CONFIG_FILE)
        checkpoint_path = path / CHECKPOINT_FILE
        iteration = load_checkpoint(checkpoint_path).iteration if checkpoint_path.exists() else 0
        return not is_run or iteration > 0 or _has_updates(path)
    except InputError:
        return True


def _has_updates(path: Path) -> bool:
    """Return whether the log or a retained checkpoint in `path` records a policy update."""
    log_path = path / PROGRESS_FILE
    has_rows = log_path.exists() and len(read_progress(log_path)["steps"]) > 0
    return has_rows or any(path.glob(get_checkpoint_name("*")))


def _check_new_budget(config: Config, checkpoint: Checkpoint, path: Path) -> None:
    """Reject a budget in `config` that would have ended the run before `checkpoint`."""
    step_counts = read_progress(path / PROGRESS_FILE, up_to=checkpoint.iteration)["steps"][:-1]
    if len(step_counts) and config.is_budget_exhausted(len(step_counts), step_counts[-1]):
        raise InputError(
            f"{path} already has {checkpoint.iteration} iterations and {checkpoint.step_count:,} "
            "steps: the budget is a new total, "
            f"got steps={config.steps} and iterations={config.iterations}"
        )


@contextmanager
def _exclude_output_directories(path: Path, config: Config, record: Record) -> Iterator[None]:
    """Remove the digest of each directory in `env_kwargs` that is modified inside the context."""
    initial_stats = stat_env_paths(config)
    try:
        yield
    finally:
        final_stats = stat_env_paths(config)
        for key, env_path in find_env_paths(config).items():
            is_output = env_path.is_dir() and final_stats.get(key) != initial_stats.get(key)
            if is_output and record["environment"].pop(f"file.{key}", None):
                write_config(path, config, record)


@contextmanager
def _annotate_interrupt(path: Path) -> Iterator[None]:
    """Attach the run directory `path` to a KeyboardInterrupt, so the caller can resume the run."""
    try:
        yield
    except KeyboardInterrupt as interrupt:
        interrupt.args = (path,)
        raise


def _load_and_plot(path: Path) -> Run:
    run = load(path)
    if is_matplotlib_installed():
        run.plot(path / CURVES_FILE)
    return run
