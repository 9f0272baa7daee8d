"""Running a sweep's jobs on Dask workers, which share no directory with the client."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from helpers import (
    IMPORT_PATH,
    ROOT,
    SMALL_FLAGS,
    SMALL_SETTINGS,
    WINE,
    find_running_workers,
    have_processes_exited,
    read_results,
    start_cli_process,
    train_small_run,
    wait_for_exit,
    wait_until,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from kfold_np import Config, InputError, load, sweep
from kfold_np.experiments import jobs
from kfold_np.experiments.directories import read_budget_fraction
from kfold_np.utils.files import lock_directory, write_atomically

SWEEP = ["sweep", "--env", "CartPole-v1", *SMALL_FLAGS, "--horizon", 30, "--K", 1, 2, "--out", "s"]
SETTINGS = SMALL_SETTINGS | {"env": "CartPole-v1", "iterations": 5}


@pytest.mark.slow
def test_paused_job_resumes_from_its_run_files(in_process_jobs):
    paused = jobs.train_from_files(Config(**SETTINGS), {}, time_limit_seconds=0)
    assert paused["progress.csv"].count(b"\n") == 2
    jobs.write_run_files(jobs.train_from_files(Config(**SETTINGS), paused, 60), Path("r"))
    assert read_results("r") == read_results(train_small_run(**SETTINGS).path)


def test_only_run_files_are_written():
    jobs.write_run_files({"../stray": b"", "progress.csv": b""}, Path("r"))
    assert [path.name for path in Path().rglob("*") if path.is_file()] == ["progress.csv"]


def test_run_without_checkpoint_restarts():
    path = train_small_run().path
    (path / "checkpoint.npz").unlink()
    assert jobs.read_job_files(Config(**SETTINGS), path) == {}


@pytest.mark.slow
@pytest.mark.parametrize("write_count", [None, 1, 2, 3, 4])
def test_client_crash_between_writes_causes_no_data_loss(in_process_jobs, write_count):
    def run_time_slice(write_count=None):
        files, writes = jobs.train_from_files(config, jobs.read_job_files(config, path), 0), []
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(jobs, "write_atomically", lambda *arguments: writes.append(arguments))
            jobs.write_run_files(files, path)
        for arguments in writes[:write_count]:
            write_atomically(*arguments)

    source, path = train_small_run(seed=1).path, Path("r")
    config = Config(**SETTINGS, init_from=source, tensorboard=True)
    expected = train_small_run(**SETTINGS, init_from=source)
    first_files = jobs.read_job_files(config, path)
    shutil.rmtree(source)  # A worker cannot read the client's files.
    jobs.write_run_files(jobs.train_from_files(config, first_files, 0), path)
    while read_budget_fraction(config, path) < 1:
        run_time_slice(write_count)
        if read_budget_fraction(config, path) < 1:
            run_time_slice()
    assert read_results(path) == read_results(expected.path)
    assert load(path, "best").theta.tobytes() == load(expected.path, "best").theta.tobytes()
    assert load(path).config.init_from == str(source)
    events = EventAccumulator(str(path)).Reload().Scalars("return_mean")
    assert {event.step for event in events} == set(expected.progress["steps"])


def test_job_does_not_inherit_the_malloc_trim_threshold(monkeypatch):
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "65536")
    assert jobs.call_on_worker(os.getenv, "MALLOC_TRIM_THRESHOLD_") is None


@pytest.fixture
def cluster():
    """Yield a local scheduler, its address, and a function that starts a worker in remote/."""
    if WINE:
        pytest.skip("Dask never finishes calibrating its clock under Wine")

    def start_dask(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1"]
        command += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command += ["--scheduler-file", "scheduler.json"]
        options = {"stderr": subprocess.DEVNULL, "env": os.environ | {"PYTHONPATH": IMPORT_PATH}}
        processes.append(psutil.Popen(command, cwd="remote", **options))
        return processes[-1]

    processes, file = [], Path("remote/scheduler.json")
    file.parent.mkdir()
    try:
        scheduler = start_dask("scheduler", "--port", "0")
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        address = json.loads(file.read_text())["address"]
        yield scheduler, address, lambda: start_dask("worker", "--nthreads", "1", "--no-nanny")
    finally:
        for process in processes:
            if process.poll() is None:
                process.kill()
            process.wait()


@pytest.mark.slow
def test_sweep_completes_after_worker_failure(cluster):
    _, address, start_worker = cluster
    workers = [start_worker(), start_worker()]
    process = start_cli_process(*SWEEP, "--iterations", 60, "--scheduler", address)
    try:
        busy = wait_until(lambda: {x: found for x in workers if (found := find_running_workers(x))})
        worker, children = busy.popitem()
        worker.kill()
    finally:
        status, _, error = wait_for_exit(process)
    assert status == 0, error
    assert have_processes_exited(children)
    for path, K in zip(sorted(Path("s").glob("Cart*")), (1, 2), strict=True):
        single = train_small_run(K=K, horizon=30, iterations=60)
        assert read_results(path) == read_results(single.path)


@pytest.mark.slow
def test_client_does_not_require_environment_or_plugin_modules(cluster):
    _, address, start_worker = cluster
    shutil.copy(ROOT / "tests/identity_envs.py", "remote/remote_envs.py")
    Path("remote/remote_plugin.py").write_text("def f(batch):\n    return batch.rewards")
    start_worker()
    source = train_small_run("identity_envs:Offset-v0").path
    settings = SETTINGS | {"env": "remote_envs:Offset-v0", "advantages": "remote_plugin:f"}
    first, second = (sweep(out="s", scheduler=address, init_from=source, **settings) for _ in "12")
    assert first == second and len(list(Path("s").glob("*/config.json"))) == 1


@pytest.mark.slow
def test_sweep_without_workers_exits_when_scheduler_is_killed(cluster):
    scheduler, address, _ = cluster
    with Path("stderr").open("w") as stderr:
        process = start_cli_process(*SWEEP, "--jobs", 1, "--scheduler", address, stderr=stderr)
    try:
        wait_until(lambda: "Waiting" in Path("stderr").read_text())
    finally:
        scheduler.kill()
        status = wait_for_exit(process)[0]
    assert status == 1
    assert Path("stderr").read_text().splitlines() == [
        f"Waiting for a worker: dask worker {address}",
        f"error: lost the Dask scheduler at {address}: sweep again to continue",
    ]


@pytest.mark.slow
def test_client_is_closed_if_the_directory_is_locked(cluster, monkeypatch):
    from distributed import Client

    clients = []

    def create_client(*args, **kwargs):
        clients.append(Client(*args, **kwargs))
        return clients[-1]

    monkeypatch.setattr("distributed.Client", create_client)
    with lock_directory(Path("s")), pytest.raises(InputError, match="another process"):
        sweep(out="s", scheduler=cluster[1], **SETTINGS)
    assert [client.status for client in clients] == ["closed"]
