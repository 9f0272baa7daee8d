import errno
import os
import shutil
from pathlib import Path

import pytest
from helpers import (
    SMALL_FLAGS,
    SMALL_SETTINGS,
    WINDOWS,
    start_cli_process,
    train_small_run,
    wait_for_exit,
    wait_until,
)

from kfold_np import Config, InputError, RunError, load, resume, train
from kfold_np.utils import files

pytestmark = pytest.mark.usefixtures("no_figures")


def train_with_callback(callback):
    """Train for two iterations in the directory `run`."""
    train(Config(env="CartPole-v1", iterations=2, out="run", **SMALL_SETTINGS), callback=callback)


def read_run_files():
    return {path: path.read_bytes() for path in Path("run").glob("*")}


def test_replaced_run_directory_is_not_modified():
    train_small_run(seed=1, out="replacement")
    expected = {}

    def replace_directory(row):
        shutil.rmtree("run", ignore_errors=True)  # Windows cannot delete the open lock file.
        if not WINDOWS:
            os.rename("replacement", "run")
        expected.update(read_run_files())

    with pytest.raises((RunError, InputError), match=r"was removed|cannot write"):
        train_with_callback(replace_directory)
    assert read_run_files() == expected


def test_resume_succeeds_after_disk_full_error(monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    message = r"cannot write to .*progress.csv: No space"
    with monkeypatch.context() as patch, pytest.raises(InputError, match=message):
        train_with_callback(lambda row: patch.setattr(os, "fsync", raise_disk_full))
    assert resume("run", workers=1).progress["iteration"].tolist() == [1, 2]


def test_unsupported_file_locking_only_logs_warning(monkeypatch, caplog):
    def raise_not_implemented(descriptor):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(files, "_acquire_lock", raise_not_implemented)
    assert load(train_small_run().path).checkpoint.iteration == 2
    assert "cannot be locked" in caplog.text


def test_atomic_write_succeeds_after_reader_closes_file(monkeypatch):
    path = Path("file")
    path.write_bytes(b"old")
    with path.open("rb") as reader:
        monkeypatch.setattr(files.time, "sleep", lambda seconds: reader.close())
        files.write_atomically(path, b"new")
    assert path.read_bytes() == b"new"


@pytest.mark.slow
@pytest.mark.skipif(WINDOWS, reason="Windows cannot rename a directory that contains open files")
def test_sweep_stops_after_output_directory_moves():
    arguments = ["--env", "CartPole-v1", *SMALL_FLAGS, "--seed", 0, 1, "--jobs", 1]
    process = start_cli_process("sweep", *arguments, "--out", "sweep")
    wait_until(lambda: list(Path().glob("sweep/*/checkpoint.npz")))
    os.rename("sweep", "moved")
    status, _, stderr = wait_for_exit(process)
    assert status == 1
    assert "was removed" in stderr
    assert not Path("sweep").exists()
