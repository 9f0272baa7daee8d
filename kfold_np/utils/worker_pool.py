"""An order-preserving `map` over threads, or over worker processes that exit with their parent."""

import math
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from selectors import EVENT_READ, BaseSelector, DefaultSelector
from typing import Any, Self

from kfold_np.utils.cpu import retain_freed_memory
from kfold_np.utils.worker_process import WorkerProcess

CANCEL_POLL_SECONDS = 0.1


class ThreadMap:
    """A `map` for array operations that release the GIL. Each thread runs one contiguous chunk."""

    def __init__(self, thread_count: int) -> None:
        self.thread_count, self.executor = thread_count, ThreadPoolExecutor(thread_count)

    def __call__(self, function: Callable[..., Any], *iterables: Iterable[Any]) -> list[Any]:
        calls = list(zip(*iterables))
        chunk_size = math.ceil(len(calls) / self.thread_count)

        def run_chunk(start: int) -> list[Any]:
            return [function(*args) for args in calls[start : start + chunk_size]]

        other_chunks = self.executor.map(run_chunk, range(chunk_size, len(calls), chunk_size))
        return run_chunk(0) + [result for chunk in other_chunks for result in chunk]

    def __reduce__(self) -> tuple[Any, ...]:
        """Unpickle with one thread, because each worker process uses one core."""
        return ThreadMap, (1,)


class WorkerPool:
    """A context manager for up to `count` worker processes or threads.

    Setting `cancel_event` makes a running `map_in_processes` raise CancelledError.
    """

    def __init__(self, count: int, cancel_event: threading.Event | None = None) -> None:
        self.count, self.cancel_event = count, cancel_event or threading.Event()
        self.workers: list[WorkerProcess] = []
        self.thread_map = ThreadMap(count)
        retain_freed_memory()

    def start(self, *module_names: str) -> None:
        """Start the worker processes without blocking. Each one imports `module_names`."""
        while self.count > 1 and len(self.workers) < self.count:
            self.workers.append(WorkerProcess(*module_names))

    def map(self, function: Callable[..., Any], *iterables: Iterable[Any]) -> list[Any]:
        """Map `function` in the worker processes, or in this process if `count` is 1."""
        if self.count == 1:
            return list(map(function, *iterables))
        return self.map_in_processes(function, *iterables)

    def map_in_processes(
        self, function: Callable[..., Any], *iterables: Iterable[Any]
    ) -> list[Any]:
        """Send each call to the next idle worker. `iterables` are consumed lazily."""
        results: list[Any] = []
        idle_workers = self.workers[::-1]

        def collect_results(busy_workers: BaseSelector) -> None:
            for key, _ in busy_workers.select(timeout=CANCEL_POLL_SECONDS):
                worker, index = busy_workers.unregister(key.fileobj).data
                results[index] = worker.receive_result()
                idle_workers.append(worker)
            if self.cancel_event.is_set():
                raise CancelledError

        try:
            with DefaultSelector() as busy_workers:
                for index, args in enumerate(zip(*iterables)):
                    if not idle_workers and len(self.workers) < self.count:
                        self.workers.append(WorkerProcess())
                        idle_workers.append(self.workers[-1])
                    while not idle_workers:
                        collect_results(busy_workers)
                    worker = idle_workers.pop()
                    results.append(None)
                    worker.send_call(function, args)
                    busy_workers.register(worker.connection, EVENT_READ, (worker, index))
                while busy_workers.get_map():
                    collect_results(busy_workers)
        except BaseException:
            self._stop_workers()  # Otherwise the next `map` would receive the pending results.
            raise
        return results

    def _stop_workers(self) -> None:
        workers, self.workers = self.workers, []
        for worker in workers:
            worker.close_connection()
        for worker in workers:
            worker.wait_for_exit()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_workers()
        self.thread_map.executor.shutdown()
