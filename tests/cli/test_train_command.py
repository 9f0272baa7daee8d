"""The output, files and signal handling of the `train` and `resume` commands."""

import json
import os
import signal
import sys

import pytest
from helpers import (
    CTRL_C,
    KILL,
    SMALL_FLAGS,
    count_logged_rows,
    find_running_workers,
    have_processes_exited,
    read_results,
    requires_signals,
    send_signal,
    start_cli_process,
    train_small_run,
    wait_for_exit,
    wait_until,
)

from kfold_np import load

pytestmark = pytest.mark.usefixtures("no_figures")
FLAGS = ["--env", "CartPole-v1", *SMALL_FLAGS]


@pytest.fixture(scope="module")
def mujoco_process(tmp_path_factory):
    """Return the working directory, exit status, stdout and stderr of a headless run."""
    directory = tmp_path_factory.mktemp("mujoco_process")
    flags = ["--env", "HalfCheetah-v4", "--k", 4, "--horizon", 20, "--steps", "2e2", *SMALL_FLAGS]
    return directory, *wait_for_exit(start_cli_process(*flags, cwd=directory, env={"DISPLAY": ""}))


def send_signal_after_rows(arguments, row_count, signal_number):
    """Signal a two-worker run, wait for the workers to exit, and return (status, stderr)."""
    process = start_cli_process(*arguments, "--workers", 2)
    wait_until(lambda: count_logged_rows("my run") >= row_count)
    wait_until(lambda: len(find_running_workers(process)) == 2)
    workers = find_running_workers(process)
    send_signal(process, signal_number)
    status, _, stderr = wait_for_exit(process)
    wait_until(lambda: have_processes_exited(workers), timeout=10)
    return status, stderr


@pytest.mark.slow
def test_successful_run_writes_nothing_to_stderr(mujoco_process):
    _, status, _, stderr = mujoco_process
    assert (status, stderr) == (0, "")


@pytest.mark.slow
def test_redirected_output_has_no_progress_bar(mujoco_process):
    _, _, stdout, _ = mujoco_process
    assert "iteration 1" in stdout
    assert "█" not in stdout


@pytest.mark.slow
def test_run_writes_only_to_its_output_directory(mujoco_process):
    directory = mujoco_process[0]
    assert os.listdir(directory) == ["runs"]
    assert {path.name for path in directory.glob("runs/*/[!.]*")} == {
        "config.json",
        "progress.csv",
        "checkpoint.npz",
        "checkpoint-best.npz",
        "curves.png",
    }


@pytest.mark.slow
def test_locomotion_task_uses_the_batched_backend(mujoco_process):
    (path,) = mujoco_process[0].glob("runs/*/config.json")
    assert json.loads(path.read_text())["backend_used"] == "mujoco-batch"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], "adds no bias"),
        ([], "usual policy gradient"),
        (["--center"], "adds bias (--center)"),
        (["--discount-weighting"], "target   ∇J"),
    ],
)
def test_header_describes_the_estimator(cli, flags, expected):
    assert expected in cli(*FLAGS, *flags, "--iterations", 1, "--workers", 1)[1]


def test_terminal_shows_a_progress_bar_without_escape_codes(cli, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    _, stdout, _ = cli(*FLAGS, "--iterations", 3, "--workers", 1)
    assert "█" in stdout
    assert " left" in stdout
    assert "\x1b" not in stdout


def test_config_file_reproduces_its_run(cli):
    source = train_small_run(seed=3, preset="poster-tnpg")
    cli("--config", source.path / "config.json", "--out", "run", "--workers", 1)
    assert read_results("run") == read_results(source.path)


def test_flags_override_the_config_file(cli):
    source = train_small_run(seed=3, preset="poster-tnpg")
    cli("--config", source.path, "--steps", 50, "--horizon", "none", "--out", "run", "--workers", 1)
    config = load("run").config
    assert (config.steps, config.iterations, config.horizon, config.seed) == (50, None, None, 3)


@pytest.mark.slow
@requires_signals
def test_ctrl_c_prints_the_resume_command():
    status, stderr = send_signal_after_rows([*FLAGS, "--out", "my run"], 2, signal.SIGINT)
    assert status == 130
    assert stderr.endswith("run.py resume 'my run'\n")
    assert "Traceback" not in stderr


@pytest.mark.slow
def test_repeatedly_killed_run_resumes_to_identical_results():
    flags = [*FLAGS, "--horizon", 30, "--iterations", 150, "--out", "my run"]
    # Kill the process during the pilot batch, before the first checkpoint.
    send_signal_after_rows(flags, 0, KILL)
    send_signal_after_rows(["resume", "my run"], 5, CTRL_C)
    send_signal_after_rows(["resume", "my run"], 15, KILL)
    assert wait_for_exit(start_cli_process("resume", "my run", "--workers", 1))[0] == 0
    assert read_results("my run") == read_results(train_small_run(horizon=30, iterations=150).path)


@pytest.mark.slow
def test_help_does_not_import_mujoco():
    process = start_cli_process("--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    status, stdout, import_log = wait_for_exit(process)
    assert (status, "--max-kl" in stdout) == (0, True)
    modules = {line.rpartition("|")[2].strip() for line in import_log.splitlines()}
    assert modules & {"argparse", "mujoco"} == {"argparse"}
