import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import (
    ROOT,
    SMALL_FLAGS,
    count_logged_rows,
    start_cli_process,
    train_small_run,
    wait_for_exit,
)

from kfold_np.utils.console import quote_shell_argument

pytestmark = pytest.mark.usefixtures("no_figures")
TRAIN_ARGUMENTS = ["--env", "CartPole-v1", *SMALL_FLAGS, "--iterations", "2", "--out", "run"]


@pytest.mark.slow
def test_training_completes_after_stdout_pipe_closes():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    process = start_cli_process(*TRAIN_ARGUMENTS, "--workers", 1, stdout=write_descriptor)
    os.close(write_descriptor)
    status, _, stderr = wait_for_exit(process)
    assert count_logged_rows("run") == 2
    assert (status, stderr.count("\n")) == (1, 1), stderr
    assert "output was lost" in stderr


@pytest.mark.slow
def test_training_succeeds_without_standard_streams():
    code = (
        f"import os, sys; sys.path.append({str(ROOT)!r}); from kfold_np.cli.main import main; "
        "sys.stdout = sys.stderr = None; os.closerange(0, 3); sys.exit(main())"
    )
    assert subprocess.call([sys.executable, "-c", code, *TRAIN_ARGUMENTS, "--workers", "2"]) == 0
    assert count_logged_rows("run") == 2


@pytest.mark.slow
def test_piped_output_is_utf8_under_legacy_code_page():
    process = start_cli_process("train", "--help", env={"PYTHONIOENCODING": "cp1252"})
    status, stdout, _ = wait_for_exit(process)
    assert status == 0
    assert "γ" in stdout


@pytest.mark.slow
def test_json_mode_redirects_native_output_to_stderr():
    run = train_small_run("side_effect_envs:NativeOutput-v0", batch_size=1, iterations=1)
    process = start_cli_process("eval", run.path, "--json", "--episodes", 2, "--workers", 1)
    status, stdout, stderr = wait_for_exit(process)
    assert (status, json.loads(stdout)["episodes"]) == (0, 2)
    assert {"unbuffered output", "C stdio output", "atexit output"} <= set(stderr.splitlines())


@pytest.mark.slow
def test_broken_pipe_error_from_environment_is_reported():
    process = start_cli_process("--env", "side_effect_envs:BrokenPipe-v0", "--workers", 1)
    status, _, stderr = wait_for_exit(process)
    assert status != 0
    assert "the simulator's socket closed" in stderr


@pytest.mark.parametrize(
    "argument", ["my run", "a&b", "it's", str(Path("runs", "K=4,x")), "my runs\\", 'a\\"b']
)
@pytest.mark.slow
def test_quoted_argument_round_trips_through_shell(argument):
    Path("echo.py").write_text("import sys; print(*sys.argv[1:], sep='|')")
    command = " ".join(map(quote_shell_argument, [sys.executable, "echo.py", argument, "last"]))
    assert subprocess.check_output(command, shell=True, text=True).strip() == f"{argument}|last"


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("C:\\runs\\", "C:\\runs\\"),
        (r"C:\my runs\a", r'"C:\my runs\a"'),
        ("C:\\my runs\\", r'"C:\my runs\\"'),
        (r"a\"b", r'"a\\\"b"'),
    ],
)
def test_windows_quoting_doubles_backslashes_only_before_quotes(argument, expected, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        quoted = quote_shell_argument(argument)
    assert quoted == expected


@pytest.mark.slow
def test_help_utilities_do_not_import_numpy():
    names = ["console", "cpu", "tables", "progress_line", "parsing", "imports"]
    modules = ", ".join(f"kfold_np.utils.{name}" for name in names)
    code = f"import sys, {modules}; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT).strip() == b"False"
