"""Running a sweep's jobs in local subprocesses."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from helpers import (
    CTRL_C,
    IMPORT_PATH,
    KILL,
    SMALL_FLAGS,
    SMALL_SETTINGS,
    count_logged_rows,
    have_processes_exited,
    read_results,
    requires_signals,
    send_signal,
    start_cli_process,
    train_small_run,
    wait_for_exit,
    wait_until,
)

from kfold_np import RunError, load, report
from kfold_np.experiments.executors import LocalExecutor
from kfold_np.experiments.jobs import call_in_subprocess
from kfold_np.utils.cpu import SINGLE_THREAD_ENVIRONMENT

SWEEP = ["sweep", *SMALL_FLAGS, "--out", "s"]


def get_run_directories():
    return sorted(Path("s").glob("*seed*"))


@pytest.mark.slow
def test_script_without_main_guard_sweeps_a_local_plugin():
    Path("mine.py").write_text("def zeros(batch):\n    return 0 * batch.rewards")
    Path("script.py").write_text(
        "from kfold_np import sweep\n"
        f"settings = dict(env='CartPole-v1', iterations=1, out='s', **{SMALL_SETTINGS})\n"
        "print(len(sweep(advantages='mine:zeros', **settings)))"
    )
    environment = os.environ | {"PYTHONPATH": IMPORT_PATH}
    script = subprocess.run([sys.executable, "script.py"], env=environment, capture_output=True)
    assert script.stdout.split() == [b"1"], script.stderr
    assert [(x["label"], x["kl_mean"]) for x in report("s")] == [("K=4 advantages=mine:zeros", 0)]


@pytest.mark.slow
def test_regressor_kwargs_are_swept_against_the_default_baseline(cli):
    baselines = ["--baseline", "mlp", "sklearn.tree:DecisionTreeRegressor"]
    kwargs = ["--baseline-kwargs", '{"max_depth": 1}', '{"max_depth": 3}']
    status, _, error = cli(*SWEEP, "--env", "CartPole-v1", "--iterations", 1, *baselines, *kwargs)
    assert status == 0, error
    assert len({load(path).theta.tobytes() for path in get_run_directories()}) == 3
    assert [len(condition["comparisons"]) for condition in report("s").details] == [0, 1, 1]


@pytest.mark.slow
def test_interrupted_sweep_results_match_standalone_runs(cli):
    arguments = [*SWEEP, "--env", "CartPole-v1", "--horizon", 30, "--K", 1, 2, "--iterations", 200]
    for row_count, signal_number in ((3, CTRL_C), (60, KILL)):
        process = start_cli_process(*arguments, "--jobs", 2)
        wait_until(
            lambda n=row_count: max(map(count_logged_rows, Path("s").glob("*")), default=0) >= n
        )
        children = psutil.Process(process.pid).children()
        send_signal(process, signal_number)
        expected_statuses = (130,) if signal_number == signal.SIGINT else (KILL, -KILL)
        assert wait_for_exit(process)[0] in expected_statuses
        wait_until(lambda children=children: have_processes_exited(children), 10)
    assert cli(*arguments)[0] == 0
    for path, K in zip(get_run_directories(), (1, 2), strict=True):
        single = train_small_run(K=K, horizon=30, iterations=200)
        assert read_results(path) == read_results(single.path)


def test_finished_runs_are_skipped(cli, in_process_jobs):
    arguments = [*SWEEP, "--env", "toy_envs:Toy-v0", "--iterations", 1, "--seed", 0, 1]
    assert "2 finished, 0 skipped" in cli(*arguments)[1]
    output = cli(*arguments)[1]
    assert "0 finished, 2 skipped" in output and "One run at a time" not in output


@pytest.mark.slow
@pytest.mark.parametrize("fault_after", [0, 300], ids=["in the checks", "in training"])
def test_sweep_continues_after_failed_runs(cli, fault_after):
    kwargs = [json.dumps({"fault": x, "fault_after": fault_after}) for x in ("exit", "raise", None)]
    arguments = ["--env", "toy_envs:Toy-v0", "--env-kwargs", *kwargs, "--iterations", 3]
    status, output, error = cli(*SWEEP, *arguments)
    assert status == 1 and "1 finished, 0 skipped as already finished, 2 failed" in output
    assert "exit code 7" in error and "simulated failure" in error


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": ["Missing-v0", "CartPole-v1"]}, "Missing"),
        ({"algo": ["missing:rule", "trpo"]}, "cannot import"),
        ({"init_from": ["missing.npz", None]}, "does not exist"),
    ],
)
def test_missing_input_fails_only_its_runs(run_sweep, settings, message):
    with pytest.raises(RunError, match=f"(?s)1 of 2 runs failed.*{message}"):
        run_sweep(**settings)
    assert report("s")[0]["seeds"] == 1


@pytest.mark.parametrize(
    ("arguments", "job_limit"),
    [
        (["--env", "CartPole-v1"], 8),
        (["--env", "toy_envs:Toy-v0"], 1),
        (["--env", "Toy-v0"], 1),
        (["--env", "toy_envs:Toy-v0", "--jobs", 3], 3),
        (["--env", "toy_envs:Toy-v0", "--num-envs", 2], 8),
    ],
)
def test_user_environment_defaults_to_one_job(
    cli, in_process_jobs, monkeypatch, arguments, job_limit
):
    import toy_envs  # noqa: F401  Registers Toy-v0.

    def record_job_limit(executor, config, path):
        job_limits.append(executor.job_limit)
        raise RunError("not trained")

    job_limits = []
    monkeypatch.setattr("kfold_np.experiments.executors.get_usable_core_count", lambda: 8)
    monkeypatch.setattr(LocalExecutor, "submit_run", record_job_limit)
    output = cli(*SWEEP, *arguments, "--seed", 0, 1)[1]
    assert job_limits == [job_limit] * 2 and ("--jobs N" in output) == (job_limit == 1)


@pytest.mark.slow
def test_job_has_one_blas_thread(monkeypatch):
    for name in SINGLE_THREAD_ENVIRONMENT:
        monkeypatch.delenv(name)
    variables = call_in_subprocess(None, lambda _: dict(os.environ), None)
    assert SINGLE_THREAD_ENVIRONMENT.items() <= variables.items()


@requires_signals
def test_job_stays_in_the_process_group():
    assert call_in_subprocess(None, os.getpgid, 0) == os.getpgrp()


@requires_signals
def test_job_delegates_sigint_handling_to_parent_process():
    assert call_in_subprocess(None, signal.raise_signal, signal.SIGINT) is None
    assert signal.SIGINT not in signal.pthread_sigmask(signal.SIG_BLOCK, [])
