"""The command line's error messages and exit statuses."""

import json
from pathlib import Path

import pytest
from helpers import ROOT, SMALL_FLAGS, start_cli_process, wait_for_exit

pytestmark = pytest.mark.usefixtures("no_figures")
FLAGS = ["--env", "CartPole-v1", *SMALL_FLAGS]
OVERSIZED_FLAGS = ["--batch-size", "1e7", "--policy-hidden", "2048," * 8, "--dtype", "float64"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--env"),
        (["trian"], "unknown command 'trian'"),
        (["--env", "Hoper-v4"], "Hopper"),
        (["--env", "Hopper-v3"], "Hopper-v3"),
        (["--env", "missing:Robot-v0"], "missing"),
        ([*FLAGS, "--gama", "1"], "try --gamma"),
        ([*FLAGS, "--gama=0.9999999"], "try --gamma"),
        ([*FLAGS, "--K", "0"], "--K must be an integer from 1"),
        ([*FLAGS, "--K", "2.5"], "--K must be an integer"),
        ([*FLAGS, "--gamma", "nan"], "--gamma must be a number from 0 to 1"),
        ([*FLAGS, "--steps", "1e999999999"], "--steps must be"),
        ([*FLAGS, "--batch-size", "1e12"], "--batch-size must be"),
        ([*FLAGS, *OVERSIZED_FLAGS], "GB"),
        ([*FLAGS, "--same-batch"], "--K 1"),
        ([*FLAGS, "--env-kwargs", "{g: 1}"], "JSON object"),
        ([*FLAGS, "--env-kwargs", '{"unknown": 1}'], "unknown"),
        ([*FLAGS, "--config", "missing.json"], "missing.json"),
        ([*FLAGS, "--out", ROOT / "run.py" / "run"], "cannot write"),
        (["resume", "missing"], "not a run directory"),
        (["resume", "missing", "--steps", "0"], "--steps must be an integer from 1"),
        (["eval", "missing"], "not a run directory"),
        (["eval", "missing", "--iteration", "last"], "--iteration must be"),
        (["report", "."], "no run"),
        (["audit", "--gamma", "1"], "--gamma"),
        (["audit", "--K", "1"], "--K must be"),
        (["sweep", *FLAGS, "--K", "2", "0", "--out", "study"], "--K must be"),
        (["sweep", *FLAGS, "--baseline-hidden", "8", "8", "--out", "study"], "64,32"),
    ],
)
@pytest.mark.slow
def test_invalid_input_prints_single_line_error_before_writing_files(cli, arguments, message):
    status, _, stderr = cli(*arguments)
    assert (status, stderr.count("\n")) == (2, 1), stderr
    assert message in stderr
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise", "KeyError"),
        ("sys.exit", "exit code 0"),
        ("reward", "non-finite reward in iteration 0, episode"),
    ],
)
def test_environment_failure_is_reported(cli, fault, message):
    kwargs = json.dumps({"fault": fault})
    status, _, stderr = cli("--env", "toy_envs:Toy-v0", "--env-kwargs", kwargs, "--workers", 1)
    assert status == 1
    assert message in stderr


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "message"), [("raise", "KeyError"), ("exit", "exit code 7")])
def test_environment_failure_in_a_worker_is_reported(cli, fault, message):
    # fault_after=1000 exceeds the step count of the environment checks.
    kwargs = json.dumps({"fault": fault, "fault_after": 1000})
    flags = ["--env", "toy_envs:Toy-v0", "--env-kwargs", kwargs, "--iterations", 1]
    status, _, stderr = cli(*flags, "--workers", 2, "--num-envs", 2)
    assert status == 1
    assert message in stderr


@pytest.mark.slow
def test_unknown_opengl_backend_prints_single_line_error():
    status, _, stderr = wait_for_exit(start_cli_process(*FLAGS, env={"MUJOCO_GL": "vulkan"}))
    assert (status, stderr.count("\n")) == (2, 1), stderr
    assert "MUJOCO_GL=vulkan" in stderr
