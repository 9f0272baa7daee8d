"""Directory locks, atomic writes, and file errors that name their cause."""

import json
import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from kfold_np.errors import InputError, RunError

if sys.platform == "win32":
    import msvcrt

    def _acquire_lock(descriptor: int) -> None:
        # A locked byte is unreadable, so lock one at an offset beyond the end of the file.
        os.lseek(descriptor, 1 << 30, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
else:
    import fcntl

    def _acquire_lock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


LOCK_FILE = ".lock"
REPLACE_RETRY_COUNT = 100
REPLACE_RETRY_SECONDS = 0.05
_lock_descriptors: dict[Path, int] = {}  # The locks that this process holds, by directory.


@contextmanager
def lock_directory(path: Path) -> Iterator[None]:
    """Hold an exclusive lock on a directory. The kernel releases it if the process is killed."""
    directory = path.absolute()
    with guard_write(path):
        directory.mkdir(parents=True, exist_ok=True)
        lock_file = (directory / LOCK_FILE).open("ab")
    with lock_file:
        try:
            _acquire_lock(lock_file.fileno())
        except BlockingIOError, PermissionError:
            raise InputError(f"{path} is in use: another process is writing it") from None
        except OSError as error:
            logging.getLogger(__name__).warning(
                f"{path} cannot be locked ({error.strerror}): do not start a second run in it"
            )
        _lock_descriptors[directory] = lock_file.fileno()
        try:
            yield
        finally:
            _lock_descriptors.pop(directory, None)


def check_locks(path: Path) -> None:
    """Raise a RunError if a locked directory that contains `path` was removed or replaced."""
    for directory in (path.absolute(), *path.absolute().parents):
        if directory in _lock_descriptors:
            lock_path, locked_stat = directory / LOCK_FILE, os.fstat(_lock_descriptors[directory])
            if not (lock_path.exists() and os.path.samestat(lock_path.stat(), locked_stat)):
                raise RunError(f"{directory} was removed or replaced while it was being written")


@contextmanager
def guard_write(path: Path) -> Iterator[None]:
    """Check the locks before a write to `path`, and convert an OSError to an InputError."""
    try:
        check_locks(path)
        yield
    except OSError as error:
        check_locks(path)
        raise InputError(f"cannot write to {path}: {error.strerror}") from None


def write_atomically(path: Path, content: bytes) -> None:
    """Write a temporary file and rename it to `path`, so that `path` is never incomplete."""
    temporary_path = path.with_name(f".{path.name}.partial")
    with guard_write(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        _replace_with_retries(temporary_path, path)


def _replace_with_retries(source: Path, target: Path) -> None:
    """Retry the rename, which fails on Windows while another process has `target` open."""
    for _ in range(REPLACE_RETRY_COUNT):
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(REPLACE_RETRY_SECONDS)
    source.replace(target)


def read_json_object(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes(), object_pairs_hook=_reject_conflicting_keys)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must contain a JSON object, got {content!r:.60}")
    return content


def _reject_conflicting_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in pairs:
        if result.setdefault(key, value) is not value and result[key] != value:
            raise ValueError(
                f"{key!r} has two different values, {result[key]!r:.30} and {value!r:.30}"
            )
    return result
