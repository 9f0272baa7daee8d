"""Executors of jobs: local threads that each wait for a subprocess, or a Dask cluster."""

import logging
import math
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from kfold_np.config.settings import Config
from kfold_np.errors import InputError, RunError
from kfold_np.experiments import jobs
from kfold_np.utils.cpu import get_usable_core_count

POLL_INTERVAL_SECONDS = 0.5
# The interval at which a cluster job returns its files, to bound lost progress.
TIME_SLICE_SECONDS = 60.0
MAX_CLUSTER_JOBS = 1000


class LocalExecutor:
    def __init__(self, job_limit: int | None) -> None:
        self.job_limit = job_limit or get_usable_core_count()
        self.threads, self.cancel = ThreadPoolExecutor(self.job_limit), threading.Event()

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        return jobs.call_in_subprocess(self.cancel, function, *args)

    def submit_run(self, config: Config, path: Path) -> Future[Any]:
        return self.threads.submit(self.call, jobs.train_or_resume, config, path, math.inf)

    def check_connection(self) -> None:
        """Do nothing: local threads have no connection."""

    def close(self) -> None:
        self.cancel.set()
        self.threads.shutdown()


class DaskExecutor:
    def __init__(self, job_limit: int | None, address: str) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise InputError('--scheduler requires Dask: pip install "dask[distributed]"') from None
        # This logger prints a traceback per message to a disconnected scheduler. Report it once.
        logging.getLogger("distributed.batched").setLevel(logging.WARNING)
        try:
            self.client = Client(address, timeout=10, set_as_default=False)
        except (OSError, TypeError, ValueError) as error:
            raise InputError(f"cannot connect to a Dask scheduler at {address}: {error}") from None
        self.job_limit, self.address = job_limit or MAX_CLUSTER_JOBS, address
        self.executor, self.had_workers = self.client.get_executor(pure=False), True

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        future = self.executor.submit(jobs.call_on_worker, function, *args)
        while not wait([future], POLL_INTERVAL_SECONDS).done:
            self.check_connection()
        if future.cancelled():
            self.check_connection()
            raise RunError(f"the Dask scheduler at {self.address} canceled the job")
        return future.result()

    def submit_run(self, config: Config, path: Path) -> Future[Any]:
        files = jobs.read_job_files(config, path)
        return self.executor.submit(jobs.train_from_files, config, files, TIME_SLICE_SECONDS)

    def check_connection(self) -> None:
        """Raise a RunError if the scheduler is disconnected. Warn if no worker remains."""
        error = RunError(f"lost the Dask scheduler at {self.address}: sweep again to continue")
        if self.client.status != "running":
            raise error
        try:
            has_workers = bool(self.client.nthreads())
        except OSError:
            raise error from None
        if self.had_workers and not has_workers:
            logging.getLogger(__name__).warning(f"Waiting for a worker: dask worker {self.address}")
        self.had_workers = has_workers

    def close(self) -> None:
        """Close the client with its logger disabled, to suppress a reconnection traceback."""
        logger = logging.getLogger("distributed.client")
        was_disabled, logger.disabled = logger.disabled, True
        try:
            self.client.close()
        finally:
            logger.disabled = was_disabled


type Executor = LocalExecutor | DaskExecutor
