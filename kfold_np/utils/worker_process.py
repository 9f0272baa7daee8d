"""One worker process: the parent's handle, and the worker's main loop.

`multiprocessing` is not used, because forking a multithreaded process is unsafe, and spawning
executes the user's script again unless it has a `__main__` guard.
"""

import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import is_dataclass
from importlib import import_module
from io import BufferedRWPair
from pathlib import Path
from typing import Any

import cloudpickle

from kfold_np.errors import InputError, RunError
from kfold_np.utils.cpu import SINGLE_THREAD_ENVIRONMENT, retain_freed_memory

SHUTDOWN_TIMEOUT_SECONDS = 5  # The time limit for a worker to close its environments.

if sys.platform == "win32":

    def _start_python(
        arguments: list[str], worker_socket: socket.socket, **options: Any
    ) -> subprocess.Popen[bytes]:
        # A socket is shared with one process ID, so bypass a virtual environment's launcher
        # process, as `multiprocessing` does.
        options["env"]["__PYVENV_LAUNCHER__"] = sys.executable
        executable = getattr(sys, "_base_executable", sys.executable)
        process = subprocess.Popen([executable, *arguments], **options)
        assert process.stdin is not None
        os.write(process.stdin.fileno(), worker_socket.share(process.pid))
        return process

    def _open_worker_socket(descriptor: int) -> socket.socket:
        return socket.fromshare(os.read(0, 4096))
else:

    def _start_python(
        arguments: list[str], worker_socket: socket.socket, **options: Any
    ) -> subprocess.Popen[bytes]:
        # The child inherits the signal mask, which blocks SIGINT until its handler is installed.
        previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            command = [sys.executable, *arguments]
            return subprocess.Popen(command, pass_fds=[worker_socket.fileno()], **options)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)

    def _open_worker_socket(descriptor: int) -> socket.socket:
        return socket.socket(fileno=descriptor)


class _CachedArgument:
    """A sentinel for the previous call's first argument, which the worker caches in `value`."""

    value: Any = None


class WorkerProcess:
    """A subprocess that receives calls over a socket, and exits when its stdin is closed."""

    def __init__(self, *module_names: str) -> None:
        self.connection, worker_socket = socket.socketpair()
        self.stream = self.connection.makefile("rwb")
        for endpoint in (self.connection, worker_socket):
            _configure_socket(endpoint)
        call = f"run_worker({worker_socket.fileno()}, {module_names})"
        import_paths = [*sys.path, str(Path(__file__).parents[2])]
        python_path = os.pathsep.join(map(os.path.abspath, import_paths))
        self.process = _start_python(
            ["-P", "-c", f"from {__name__} import run_worker; {call}"],
            worker_socket,
            stdin=subprocess.PIPE,
            stdout=2,  # An environment's output must not corrupt the --json output.
            env=os.environ | SINGLE_THREAD_ENVIRONMENT | {"PYTHONPATH": python_path},
        )
        self.cached_argument: Any = None
        self.monitor_thread = threading.Thread(
            target=self._monitor_process, args=[worker_socket], daemon=True
        )
        self.monitor_thread.start()

    def _monitor_process(self, worker_socket: socket.socket) -> None:
        """Shut down the socket when the worker exits, because its children may keep it open."""
        self.process.wait()
        with worker_socket, suppress(OSError):
            worker_socket.shutdown(socket.SHUT_RDWR)

    def send_call(self, function: Callable[..., Any], args: tuple[Any, ...]) -> None:
        """Send `function` and `args`. A dataclass in consecutive calls' `args[0]` is sent once."""
        first_argument = args[0]
        if first_argument is self.cached_argument and is_dataclass(first_argument):
            args = (_CachedArgument, *args[1:])
        self.cached_argument = first_argument
        with suppress(ConnectionError):  # `receive_result` reports that the worker has exited.
            # `sys.path` may have changed since the worker started.
            pickle.dump(sys.path, self.stream)
            # Protocol 5 writes an array's buffer to the socket without an intermediate copy.
            cloudpickle.dump((function, args), self.stream, protocol=5)
            self.stream.flush()

    def receive_result(self) -> Any:
        try:
            has_failed, result = pickle.load(self.stream)
        except EOFError, OSError, pickle.UnpicklingError:
            raise RunError(f"a worker process ended with exit code {self.process.wait()}") from None
        if has_failed:
            raise result
        return result

    def close_connection(self) -> None:
        assert self.process.stdin is not None
        self.process.stdin.close()
        # These calls fail if the worker has exited, or if an interrupt left a partial message.
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)
        with suppress(OSError), self.connection:
            self.stream.close()

    def wait_for_exit(self) -> None:
        """Wait for the worker to exit, and kill it after `SHUTDOWN_TIMEOUT_SECONDS`."""
        self.monitor_thread.join(SHUTDOWN_TIMEOUT_SECONDS)
        self.process.kill()
        self.monitor_thread.join()


def _configure_socket(endpoint: socket.socket) -> None:
    if endpoint.family in (socket.AF_INET, socket.AF_INET6):  # `socketpair` uses TCP on Windows.
        endpoint.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with suppress(OSError):  # Linux clamps an oversized buffer, and macOS rejects it.
        for buffer_size in (1 << 20, 1 << 22):
            endpoint.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, buffer_size)


def run_worker(descriptor: int, module_names: tuple[str, ...]) -> None:
    """Run the worker's main loop. It raises SystemExit, so `atexit` closes the environments."""
    connection = _open_worker_socket(descriptor)
    _ignore_keyboard_interrupt()
    _start_parent_monitor()
    connection.set_inheritable(False)
    stream = connection.makefile("rwb")
    retain_freed_memory()
    for name in module_names:
        import_module(name)
    signal.signal(signal.SIGTERM, _exit_worker)
    with suppress(ConnectionError):
        while stream.peek(1) and _handle_call(stream):
            pass
        while stream.read1():  # Discard the remainder of a call that failed to unpickle.
            pass
    _exit_worker()


def _handle_call(stream: BufferedRWPair) -> bool:
    """Execute the next call, send its result or exception, and return whether it succeeded."""
    try:
        sys.path[:] = pickle.load(stream)
        function, (first_argument, *other_arguments) = pickle.load(stream)
        if first_argument is not _CachedArgument:
            _CachedArgument.value = first_argument
        has_failed, result = False, function(_CachedArgument.value, *other_arguments)
    except (InputError, RunError) as error:
        has_failed, result = True, error
    except Exception:
        stack_trace = traceback.format_exc().strip()
        has_failed, result = True, RunError(f"a worker process failed:\n{stack_trace}")
    pickle.dump((has_failed, result), stream, protocol=5)
    stream.flush()
    return not has_failed


def _ignore_keyboard_interrupt() -> None:
    """Ignore SIGINT, which the parent process handles."""
    signal.signal(signal.SIGINT, _ignore_signal)
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])


def _start_parent_monitor() -> None:
    """Start a thread that terminates this worker when the parent closes its stdin or exits."""
    # On Windows, a blocking read of descriptor 0 deadlocks `import numpy`, so read a duplicate.
    parent_pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    main_thread_id = threading.get_ident()

    def terminate_on_eof() -> None:
        os.read(parent_pipe, 1)
        if sys.platform == "win32":
            signal.raise_signal(signal.SIGTERM)
        else:
            signal.pthread_kill(main_thread_id, signal.SIGTERM)
        time.sleep(SHUTDOWN_TIMEOUT_SECONDS)
        os._exit(1)

    threading.Thread(target=terminate_on_eof, daemon=True).start()


def _exit_worker(*_: object) -> None:
    signal.signal(signal.SIGTERM, _ignore_signal)  # A second signal must not interrupt cleanup.
    sys.exit(128 + signal.SIGTERM)


def _ignore_signal(*_: object) -> None:
    """Do nothing. Unlike SIG_IGN, a handler is not inherited by an environment's subprocesses."""
