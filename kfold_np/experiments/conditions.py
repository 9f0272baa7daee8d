"""Finding stored runs, and grouping those that differ only by seed into conditions."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kfold_np.config.settings import Config, Settings
from kfold_np.errors import InputError
from kfold_np.numerics import Array
from kfold_np.storage.config_file import Record, read_run_config
from kfold_np.storage.identity import COMPONENT_SETTINGS, RunIdentity, compute_identity
from kfold_np.storage.progress import Columns, compute_final_return, read_progress
from kfold_np.storage.run_directory import CONFIG_FILE, PROGRESS_FILE
from kfold_np.utils.files import LOCK_FILE
from kfold_np.utils.parsing import format_value

MIN_RANDOM_CONSTRUCTOR_SEEDS = 3
Row = dict[str, Any]  # A row of a table, by column name.
MEASURES: dict[str, Callable[[Columns], float]] = {
    "auc": lambda log: log["return_mean"].mean(),
    "final": compute_final_return,
    "kl": lambda log: log["kl"].mean(),
    "batch": lambda log: (log["episodes"] * log["length_mean"]).mean(),
}
# A byte string for each file name, which identifies the file as written by this package.
FILE_SIGNATURES = {CONFIG_FILE: b'"kfold-np"', PROGRESS_FILE: b"explained_variance_train"}


class FinishedRun(NamedTuple):
    path: Path
    config: Config
    log: Columns


@dataclass(eq=False)
class Condition:
    identity: RunIdentity  # The runs' common identity, excluding the seed.
    user_components: set[str]  # The settings whose value is a plugin or a Python object.
    runs: dict[int, FinishedRun] = field(default_factory=dict)  # Keyed by seed.
    unfinished_count: int = 0
    label: str = ""

    @property
    def settings(self) -> Settings:
        return self.identity.settings

    @property
    def env(self) -> str:
        return str(self.settings["env"])

    @property
    def logs(self) -> list[Columns]:
        return [run.log for run in self.runs.values()]

    def compute_measure(self, name: str) -> Array:
        """Return the value of the measure `name` for each finished run."""
        return np.array([MEASURES[name](log) for log in self.logs], float)


def compute_measures(log: Columns) -> dict[str, float]:
    return {name: float(measure(log)) for name, measure in MEASURES.items()}


def format_cell(value: Any) -> Any:
    """Return a setting's `value` as a scalar, formatting a tuple or a dictionary as a string."""
    return format_value(value) if isinstance(value, tuple | dict) else value


def find_runs(directories: list[Path]) -> list[Path]:
    runs: dict[Path, Path] = {}
    for directory in directories:
        if not directory.is_dir():
            raise InputError(f"{directory} is not a directory")
        paths = [Path(path) for path, _, names in os.walk(directory) if _is_run(Path(path), names)]
        if not paths:
            raise InputError(f"{directory} contains no run")
        runs |= {path.resolve(): path for path in sorted(paths)}
    return list(runs.values())


def _is_run(path: Path, file_names: list[str]) -> bool:
    """Return whether `path` is a run directory, since other programs use the same file names.

    The files must match `FILE_SIGNATURES`. A run without a progress log must have a lock file.
    """
    if PROGRESS_FILE not in file_names:
        return CONFIG_FILE in file_names and LOCK_FILE in file_names
    for name in FILE_SIGNATURES.keys() & file_names:
        with (path / name).open("rb") as file:
            if FILE_SIGNATURES[name] in file.read(10**6):
                return True
    return False


def read_conditions(directories: list[Path]) -> tuple[list[Condition], list[str]]:
    """Return the unlabeled conditions in `directories`, and notes on the excluded runs."""
    configs, identities, components = {}, {}, {}
    for path in find_runs(directories):
        configs[path], record = read_run_config(path)
        identities[path], components[path] = _identify_condition(path, configs[path], record)
    conditions, notes = [], []
    without_fingerprints = {path: x.drop_fingerprint() for path, x in identities.items()}
    for identity, paths in _group_by_identity(without_fingerprints):
        groups = _group_by_identity({path: identities[path] for path in paths})
        # If each seed has a distinct fingerprint, assume a random constructor, not source edits.
        if (
            len(groups)
            == len({configs[x].seed for x in paths})
            == len(paths)
            >= MIN_RANDOM_CONSTRUCTOR_SEEDS
        ):
            groups = [(identity, paths)]
            env = identity.settings["env"]
            notes.append(f"Every instance of {env} is different, so an edit cannot be detected.")
        for group_identity, group_paths in groups:
            conditions.append(Condition(group_identity, components[group_paths[0]]))
            for path in group_paths:
                notes += _add_run(conditions[-1], configs[path], path)
    _align_min_episodes(conditions)
    return conditions, list(dict.fromkeys(notes))


def _identify_condition(path: Path, config: Config, record: Record) -> tuple[RunIdentity, set[str]]:
    """Return the run's identity without its seed, and its `Condition.user_components`."""
    objects = {COMPONENT_SETTINGS[x] for x in record["python_objects"] if x in COMPONENT_SETTINGS}
    # Without a digest, only the parent directory can distinguish two objects of the same name.
    digests = dict.fromkeys(objects, str(path.resolve().parent)) | record["digests"]
    identity = compute_identity(config, record | {"digests": digests})
    del identity.settings["seed"]
    plugins = {COMPONENT_SETTINGS[kind] for kind in config.get_import_paths()}
    return identity, (objects | plugins) - {"env"}


def _group_by_identity(identities: dict[Path, RunIdentity]) -> list[tuple[RunIdentity, list[Path]]]:
    """Group the paths in `identities` by matching identity.

    A group has the union of its runs' inputs, so a run with fewer inputs cannot merge two groups.
    """
    groups: list[tuple[RunIdentity, list[Path]]] = []
    for path, new in identities.items():
        # Search the last group first, because the paths of a condition's seeds sort consecutively.
        for index, (identity, paths) in reversed(list(enumerate(groups))):
            if not identity.find_differences(new):
                groups[index] = identity.merge(new), [*paths, path]
                break
        else:
            groups.append((new, [path]))
    return groups


def _add_run(condition: Condition, config: Config, path: Path) -> list[str]:
    """Add the run in `path` to `condition`, or return a note on why it is excluded."""
    log, fraction = {}, 0.0
    if (path / PROGRESS_FILE).exists():
        log = read_progress(path / PROGRESS_FILE)
        fraction = config.get_budget_fraction(len(log["steps"]), log["steps"].max(initial=0))
    if fraction < 1:
        condition.unfinished_count += 1
        return [f"{path} is unfinished ({int(100 * fraction)}%) and is excluded."]
    first = condition.runs.setdefault(config.seed, FinishedRun(path, config, log))
    if first.path == path:
        return []
    if np.isclose(MEASURES["auc"](log), MEASURES["auc"](first.log), rtol=1e-3):
        return [f"{path} repeats a run with the same seed, and is counted once."]
    raise InputError(f"{path} has the settings and seed of {first.path}, but not its results")


def _align_min_episodes(conditions: list[Condition]) -> None:
    """Set `min_episodes` to its maximum over `conditions` wherever K already implies it."""
    min_episodes = max(condition.settings["min_episodes"] for condition in conditions)
    for condition in conditions:
        if min_episodes <= condition.settings["K"]:
            condition.settings["min_episodes"] = min_episodes
