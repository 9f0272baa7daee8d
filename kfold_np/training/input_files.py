"""The files that a run reads: those in `env_kwargs`, and the checkpoint of `init_from`."""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path

from kfold_np.config.options import format_flag
from kfold_np.config.settings import Config
from kfold_np.errors import InputError
from kfold_np.sampling.actor import Actor
from kfold_np.storage.checkpoint import load_checkpoint
from kfold_np.storage.run_directory import CHECKPOINT_FILE
from kfold_np.utils.json_leaves import iterate_json_leaves, replace_json_leaves

# The size and modification time of each file at or below a path.
FileStats = dict[Path, tuple[int, int]]
MAX_HASHED_DIRECTORY_BYTES = 10**9  # A larger directory is identified by its `FileStats`.


def make_paths_absolute(config: Config) -> Config:
    """Return `config` with absolute paths, so that it is independent of the working directory."""
    paths = find_env_paths(config)
    for key, value in iterate_json_leaves(config.env_kwargs):
        if key in paths and not _has_path_syntax(value):
            del paths[key]  # A string without path syntax may be an identifier, not a path.
    env_kwargs = replace_json_leaves(config.env_kwargs, {key: str(x) for key, x in paths.items()})
    init_from = config.init_from and Path(config.init_from).expanduser().absolute()
    return config.with_settings(env_kwargs=env_kwargs, init_from=init_from)


def find_env_paths(config: Config) -> dict[str, Path]:
    """Return the existing paths at any depth of `env_kwargs`, by keys such as "files.0"."""
    paths = {}
    for key, value in iterate_json_leaves(config.env_kwargs):
        if not isinstance(value, str) or not re.search(r"\w", value):
            continue
        if key == "xml_file" and not value.startswith((".", "~")) and not os.path.isabs(value):
            continue  # Gymnasium resolves this file name relative to its assets directory.
        is_path = _has_path_syntax(value) or re.search(r"(?i)file|path|dir|folder|root|data", key)
        if is_path and os.path.exists(path := os.path.abspath(os.path.expanduser(value))):
            paths[key] = Path(path)
    return paths


def _has_path_syntax(text: str) -> bool:
    return bool(re.search(r"\w\.\w|[/\\]\w|\w[/\\]", text))


def stat_env_paths(config: Config) -> dict[str, FileStats]:
    """Return each file's size and mtime, by key of `env_kwargs`, to detect later writes."""
    snapshot: dict[str, FileStats] = {}
    for key, path in find_env_paths(config).items():
        files = filter(Path.is_file, [path, *path.rglob("*")])
        with suppress(OSError):  # Another process is modifying the directory.
            snapshot[key] = {x: (x.stat().st_size, x.stat().st_mtime_ns) for x in files}
    return snapshot


def hash_env_inputs(config: Config, initial_stats: dict[str, FileStats]) -> dict[str, str]:
    """Hash the paths in `env_kwargs`. A path modified since `initial_stats` counts as an output."""
    digests, paths = {}, find_env_paths(config)
    for key, stats in stat_env_paths(config).items():
        if stats and stats == initial_stats.get(key):
            with suppress(OSError):  # An unreadable path cannot be an input of the environment.
                digests[f"file.{key}"] = _hash_path(paths[key], stats)
    return digests


def _hash_path(path: Path, stats: FileStats) -> str:
    if path in stats:
        return _hash_file(path)
    is_small = sum(size for size, _ in stats.values()) <= MAX_HASHED_DIRECTORY_BYTES
    entries = sorted(
        (file.relative_to(path).as_posix(), _hash_file(file) if is_small else str(stats[file]))
        for file in stats
        if not any(part.startswith((".", "__pycache__")) for part in file.relative_to(path).parts)
    )
    return hashlib.sha256(ascii(entries).encode()).hexdigest()


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_source_policy(init_from: str) -> str:
    """Hash the policy in the `init_from` checkpoint, excluding the baselines and counters."""
    actor = load_source_actor(init_from)
    arrays = actor.theta, actor.normalizer.mean, actor.normalizer.var
    return hashlib.sha256(b"".join(x.tobytes() for x in arrays)).hexdigest()


def get_source_checkpoint_path(init_from: str) -> Path:
    path = Path(init_from)
    return path / CHECKPOINT_FILE if path.is_dir() else path


def load_source_actor(init_from: str) -> Actor:
    return load_checkpoint(get_source_checkpoint_path(init_from)).actor


def inherit_policy_settings(config: Config) -> Config:
    """Copy the layer sizes and action scale of the `init_from` policy, and reject conflicts."""
    if config.init_from is None:
        return config
    actor, explicit = load_source_actor(config.init_from), config.get_explicit_settings()
    inherited = {
        "policy_hidden": actor.policy.net.sizes[1:-1],
        "action_scale": actor.spaces.action_scale,
    }
    for name, value in inherited.items():
        if explicit.get(name) not in (None, value):
            raise InputError(
                f"{format_flag(name)} is {explicit[name]}, but the --init-from policy has {value}"
            )
    return config.with_settings(**inherited)
