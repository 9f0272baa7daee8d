"""Assigning a directory to each run of a sweep. Stored runs are found by identity, not by name."""

import hashlib
import logging
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kfold_np.api.training import contains_training_progress
from kfold_np.config.settings import BUDGET_SETTINGS, Config
from kfold_np.errors import InputError
from kfold_np.experiments.inspection import RunRequest
from kfold_np.storage.config_file import read_config
from kfold_np.storage.identity import RunIdentity, compute_identity
from kfold_np.storage.run_directory import CHECKPOINT_FILE, CONFIG_FILE, sanitize_name
from kfold_np.utils.parsing import format_value


class _StoredRun(NamedTuple):
    config: Config
    identity: RunIdentity
    # The settings that did not exist in the release that trained the run.
    migrated_settings: set[str]
    has_python_objects: bool


def assign_directories(requests: list[RunRequest], out: Path) -> dict[Path, RunRequest]:
    """Assign each distinct request a matching stored run, an extensible run or a new directory."""
    requests, stored = _drop_duplicates(requests), _read_stored_runs(out)
    buckets: dict[tuple[object, ...], list[Path]] = defaultdict(list)
    for path, run in stored.items():
        buckets[_get_bucket_key(run.config)].append(path)
    matches = [
        _find_matches(
            request, {path: stored[path] for path in buckets[_get_bucket_key(request.config)]}
        )
        for request in requests
    ]
    paths: dict[int, Path] = {}  # Keyed by the index in `requests`.
    assigned: set[Path] = set()
    # Assign runs with equal budgets first, so that no request extends another request's run.
    for is_extension in (False, True):
        for index, (config, *_) in enumerate(requests):
            for path in matches[index]:
                has_same_budget = get_budget(stored[path].config) == get_budget(config)
                is_usable = (
                    read_budget_fraction(config, path) < 1 if is_extension else has_same_budget
                )
                if is_usable and index not in paths and path not in assigned:
                    paths[index] = path
                    assigned.add(path)
    _warn_about_earlier_defaults([(requests[index], stored[path]) for index, path in paths.items()])
    assigned.update(stored)
    for index, request in enumerate(requests):
        if index not in paths:
            paths[index] = _choose_new_directory(request.config, out, assigned)
            assigned.add(paths[index])
    return {paths[index]: request for index, request in enumerate(requests)}


def get_budget(config: Config) -> tuple[int | None, int | None]:
    return config.steps, config.iterations


def read_budget_fraction(config: Config, path: Path) -> float:
    """Return the completed fraction of the budget of `config`, from the checkpoint in `path`.

    Only the counters are read. An unreadable checkpoint yields 0, and the run's job reports it.
    """
    with suppress(Exception), np.load(path / CHECKPOINT_FILE) as archive:
        return min(config.get_budget_fraction(int(archive["iteration"]), int(archive["steps"])), 1)
    return 0.0


def _get_bucket_key(config: Config) -> tuple[object, ...]:
    """Return (env, K, seed). Only runs with equal keys can have the same identity."""
    return config.env, config.K, config.seed


def _drop_duplicates(requests: list[RunRequest]) -> list[RunRequest]:
    distinct, buckets = [], defaultdict[tuple[object, ...], list[RunIdentity]](list)
    for request in requests:
        if request.identity is not None:
            bucket = buckets[_get_bucket_key(request.config)]
            if not all(map(request.identity.find_differences, bucket)):
                continue
            bucket.append(request.identity)
        distinct.append(request)
    return distinct


def _read_stored_runs(out: Path) -> dict[Path, _StoredRun]:
    """Return the runs in `out`, omitting those without an update, whose directories are reused."""
    stored = {}
    for path in sorted(file.parent for file in out.glob(f"*/{CONFIG_FILE}")):
        with suppress(InputError):  # A job that is assigned this directory reports the error.
            config, record = read_config(path / CONFIG_FILE)
            if read_budget_fraction(config, path) or contains_training_progress(path):
                identity = compute_identity(config, record)
                migrated, objects = set(record["migrated"]), record["python_objects"]
                stored[path] = _StoredRun(config, identity, migrated, bool(objects))
    return stored


def _find_matches(request: RunRequest, stored: dict[Path, _StoredRun]) -> list[Path]:
    """Return the `stored` runs with the identity of `request` at any budget, best match first.

    A run also matches if it differs only in defaults that have changed since it was trained.
    """
    if request.identity is None:
        return []
    explicit = {name for name, x in request.config.get_explicit_settings().items() if x is not None}
    ranks = {}
    for path, run in stored.items():
        differences = run.identity.find_differences(request.identity) - set(BUDGET_SETTINGS)
        defaults = (
            run.migrated_settings - explicit | run.identity.defaulted & request.identity.defaulted
        )
        if differences <= defaults and not run.has_python_objects:
            ranks[path] = len(differences), -read_budget_fraction(request.config, path)
    return sorted(ranks, key=ranks.__getitem__)


def _warn_about_earlier_defaults(pairs: list[tuple[RunRequest, _StoredRun]]) -> None:
    values = {
        f"{name}={format_value(run.identity.settings[name])}"
        for request, run in pairs
        if request.identity
        for name in run.identity.find_differences(request.identity) - set(BUDGET_SETTINGS)
    }
    if values:
        logging.getLogger(__name__).warning(
            f"Stored runs keep the defaults of their release ({', '.join(sorted(values))}). "
            "Pass those values as flags to add runs to the same conditions."
        )


def _choose_new_directory(config: Config, out: Path, used: set[Path]) -> Path:
    """Return a path in `out` that is not in `used`, adding the budget and a counter if needed."""
    path, attempt = out / _format_run_name(config, omit=BUDGET_SETTINGS), 1
    while path in used:
        path = out / (_format_run_name(config) + (f"-{attempt}" if attempt > 1 else ""))
        attempt += 1
    return path


def _format_run_name(config: Config, omit: tuple[str, ...] = ()) -> str:
    """Join `env`, `K`, the non-default settings that are not in `omit`, and `seed`."""
    defaults = Config(preset=config.preset).to_dict() | dict.fromkeys(("preset", *BUDGET_SETTINGS))
    parts = [
        f"{name}-{format_value(value)}"
        for name, value in config.to_dict().items()
        if name not in ("env", "K", "seed", *omit) and value != defaults[name]
    ]
    name = "_".join([str(config.env), f"K{config.K}", *parts])
    if sanitize_name(name) != name:  # The hash keeps two names distinct after sanitizing.
        name = f"{sanitize_name(name)}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    return f"{name}_seed{config.seed}"
