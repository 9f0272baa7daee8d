import os
import signal
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers import (
    KILL,
    SMALL_FLAGS,
    count_logged_rows,
    requires_signals,
    send_signal,
    start_cli_process,
    wait_for_exit,
    wait_until,
)

from kfold_np import RunError
from kfold_np.utils.worker_pool import WorkerPool

pytestmark = pytest.mark.slow


def test_start_imports_modules_in_every_worker(monkeypatch, tmp_path):
    Path("preloaded.py").write_text("import os; open(f'{os.getpid()}.ready', 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    with WorkerPool(2) as pool:
        pool.start("preloaded")
        assert wait_until(lambda: len(list(Path().glob("*.ready"))) == 2)


def test_workers_use_import_path_added_after_start(monkeypatch, tmp_path):
    Path("library").mkdir()
    Path("library/added_module.py").write_text("def double_value(x): return 2 * x")
    with WorkerPool(2) as pool:
        pool.start()
        monkeypatch.syspath_prepend(tmp_path / "library")
        assert pool.map(import_module("added_module").double_value, [1, 2, 3]) == [2, 4, 6]


def test_failed_map_discards_pending_results():
    with WorkerPool(2) as pool:
        with pytest.raises(RunError, match="ZeroDivisionError"):
            pool.map(lambda x: time.sleep(x) or 1 / x, [0, 0.5])
        assert pool.map(abs, [-3, -4]) == [3, 4]


def test_unpickling_error_in_large_call_is_reported():
    class InvalidPickle:
        def __reduce__(self):
            return int, ("not a number",)

    with WorkerPool(2) as pool, pytest.raises(RunError, match="not a number"):
        pool.map(print, [InvalidPickle()], [np.zeros(3 << 20)])


def test_worker_exit_is_detected_while_its_child_has_socket_open():
    def exit_with_running_child(_):
        connection = sys._getframe(2).f_locals["connection"]
        connection.set_inheritable(True)
        command = [sys.executable, "-c", "import time; time.sleep(60)"]
        Path("child_pid").write_text(str(subprocess.Popen(command, close_fds=False).pid))
        os._exit(7)

    with WorkerPool(2) as pool, pytest.raises(RunError, match="exit code 7"):
        pool.map(exit_with_running_child, [0])
    child = psutil.Process(int(Path("child_pid").read_text()))
    assert child.status() != psutil.STATUS_ZOMBIE
    child.kill()


@requires_signals
def test_worker_subprocess_does_not_ignore_sigint():
    def interrupt_child(_):
        with subprocess.Popen(["sleep", "5"]) as child:
            child.send_signal(signal.SIGINT)
        return child.returncode

    with WorkerPool(2) as pool:
        assert pool.map(interrupt_child, [0]) == [-signal.SIGINT]


def signal_blocked_run(signal_number, worker_count):
    """Send a signal while an environment blocks, and return the exit status and stderr."""
    arguments = ["--env", "side_effect_envs:Blocking-v0", *SMALL_FLAGS, "--num-envs", 32]
    process = start_cli_process(*arguments, "--workers", worker_count, "--out", "run")
    wait_until(lambda: count_logged_rows("run") > 0)
    Path("block").touch()
    wait_until(lambda: list(Path().glob("*.open")))
    send_signal(process, signal_number)
    # `wait_for_exit` also waits for the workers, which inherit stderr.
    status, _, stderr = wait_for_exit(process)
    assert "Traceback" not in stderr
    return status, stderr


def test_workers_close_environments_after_parent_is_killed():
    signal_blocked_run(KILL, worker_count=2)
    assert list(Path().glob("*.open")) == []


@requires_signals
@pytest.mark.parametrize(
    ("signal_number", "worker_count"),
    [(signal.SIGINT, 2), (signal.SIGTERM, 2), (signal.SIGTERM, 1)],
)
def test_signal_shuts_down_blocked_run_cleanly(signal_number, worker_count):
    status, stderr = signal_blocked_run(signal_number, worker_count)
    assert list(Path().glob("*.open")) == []
    assert status == 128 + signal_number
    assert "resume run" in stderr
