"""config.json: a run's resolved settings, and its provenance metadata."""

import json
import logging
import os
from pathlib import Path
from typing import Any

from kfold_np import __version__
from kfold_np.config.settings import Config, ResolvedConfig, Settings, parse_setting
from kfold_np.config.task_defaults import TASK_DEPENDENT_SETTINGS
from kfold_np.errors import InputError
from kfold_np.storage.migrations import FORMAT_VERSION, migrate_config
from kfold_np.storage.run_directory import CONFIG_FILE
from kfold_np.utils.files import read_json_object, write_atomically
from kfold_np.utils.json_leaves import iterate_json_leaves, replace_json_leaves

Record = dict[str, Any]  # The keys of config.json that are not settings.
RECORD_OBJECT_KEYS = (
    "versions",
    "python_objects",
    "resolved",
    "environment",
    "digests",
    "migrated",
)
RECORD_KEYS = ("format_version", "command", "backend_used", *RECORD_OBJECT_KEYS)


def read_config(path: Path) -> tuple[Config, Record]:
    """Read a run's config.json, or a JSON file with a subset of the settings."""
    settings = migrate_config(read_json_object(path), path)
    record = {name: settings.pop(name) for name in RECORD_KEYS if name in settings}
    try:
        for name in RECORD_OBJECT_KEYS:
            if not isinstance(record.setdefault(name, {}), dict):
                raise InputError(f"{name} must be a JSON object, got {record[name]!r:.60}")
        return _relocate_env_paths(Config(**settings), record), record
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def read_run_config(directory: Path) -> tuple[ResolvedConfig, Record]:
    path = directory / CONFIG_FILE
    if not path.is_file():
        raise InputError(f"{directory} is not a run directory: it has no {CONFIG_FILE}")
    config, record = read_config(path)
    for name in TASK_DEPENDENT_SETTINGS:
        if getattr(config, name) is None and name != "log_std":
            raise InputError(f"{path}: {name} must have a value in a stored run, got null")
    return ResolvedConfig(**config.to_dict()), record


def write_config(directory: Path, config: Config, record: Record) -> None:
    version = {"format_version": FORMAT_VERSION}
    content = version | config.to_dict() | record | version
    write_atomically(directory / CONFIG_FILE, (json.dumps(content, indent=2) + "\n").encode())


def get_requested_settings(config: Config, record: Record) -> Settings:
    """Return the unresolved settings. A setting edited after resolution keeps its edited value."""
    settings = config.to_dict()
    for name, change in record["resolved"].items():
        if name in settings and isinstance(change, dict):
            # Numbers compare by value, so 5000.0 equals 5000. JSON has lists in place of tuples.
            current = json.loads(json.dumps(settings[name]))
            settings[name] = (
                change.get("asked") if change.get("used") == current else settings[name]
            )
    return settings


def read_base_settings(path: Path | None) -> Settings:
    """Return the settings at `path`, the --config argument: a JSON file or a run directory."""
    if path is None:
        return {}
    config, record = read_config(path / CONFIG_FILE if path.is_dir() else path)
    if record["python_objects"]:
        raise InputError(f"{path} is from a run with Python objects: repeat it with kfold_np.train")
    if (release := record["versions"].get("kfold-np", __version__)) != __version__:
        logging.getLogger(__name__).warning(
            f"{path} was written by kfold-np {release}, and this is {__version__}, so the same "
            "settings may give a different run. CHANGELOG.md lists the differences."
        )
    # A default that depends on other settings, as δ depends on K, is resolved again.
    unresolved = {
        name: None for name, x in get_requested_settings(config, record).items() if x is None
    }
    return config.to_dict() | unresolved


def _relocate_env_paths(config: Config, record: Record) -> Config:
    """Replace each stored absolute path that no longer exists with the requested path."""
    if "env_kwargs" not in record["resolved"]:
        return config
    requested = parse_setting("env_kwargs", get_requested_settings(config, record)["env_kwargs"])
    stored = iterate_json_leaves(config.env_kwargs)
    existing = {key: value for key, value in stored if os.path.exists(str(value))}
    return config.with_settings(env_kwargs=replace_json_leaves(requested, existing))
