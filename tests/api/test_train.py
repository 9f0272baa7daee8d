"""`train`: the output directory, the `callback` parameter and calls from scripts."""

import csv
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, SMALL_SETTINGS, read_results, train_small_run

import kfold_np
from kfold_np import Config, InputError, train
from kfold_np.utils.cpu import SINGLE_THREAD_ENVIRONMENT

pytestmark = pytest.mark.usefixtures("no_figures")
CONFIG = Config(env="CartPole-v1", iterations=3, **SMALL_SETTINGS)


def test_dir_lists_the_public_names():
    assert {"Config", "train", "check_unbiased", "InputError"} <= set(dir(kfold_np))


def test_existing_run_is_not_overwritten():
    expected = read_results(train_small_run(out="run").path)
    with pytest.raises(InputError, match="already contains a run"):
        train_small_run(out="run", seed=1)
    assert read_results("run") == expected


def test_default_output_directory_is_unique_per_run():
    assert train_small_run().path != train_small_run().path


def test_environment_id_is_stored_with_its_version():
    assert train_small_run("odd_envs:Point").config.env == "odd_envs:Point-v0"


@pytest.mark.parametrize("progress", [False, True])
def test_output_is_printed_only_with_progress(capsys, progress):
    train(CONFIG, progress=progress)
    assert bool(capsys.readouterr().out) == progress


def test_callback_receives_each_logged_row():
    rows = []
    run = train(CONFIG, callback=rows.append)
    assert [row["return_mean"] for row in rows] == run.progress["return_mean"].tolist()


@pytest.mark.parametrize("result", [True, np.True_])
def test_callback_stops_the_run_by_returning_true(result):
    assert train(CONFIG, callback=lambda row: result).checkpoint.iteration == 1


@pytest.mark.parametrize("result", [None, False, 1, "stop", [True], np.ones(2)], ids=repr)
@pytest.mark.slow
def test_other_callback_results_do_not_stop_the_run(result):
    assert train(CONFIG, callback=lambda row: result).checkpoint.iteration == 3


def test_callback_that_writes_csv_rows_does_not_stop_the_run():
    buffer = io.StringIO()
    train(CONFIG, callback=lambda row: csv.writer(buffer).writerow([row["iteration"]]))
    assert buffer.getvalue().split() == ["1", "2", "3"]


@pytest.mark.slow
def test_script_without_a_main_guard_reproduces_the_run_with_more_threads():
    settings = {"env": "Pendulum-v1", "iterations": 2, "batch_size": 2000, "K": 1}
    Path("script.py").write_text(
        f"import sys; sys.path.insert(0, {str(ROOT)!r})\n"
        "from kfold_np import Config, load, train\n"
        f"train(Config(**{settings}, workers=2, out='run'))\n"
        "print(load('run').policy([0.6, 0.8, 3.0]).tolist())"
    )
    variables = os.environ | dict.fromkeys(SINGLE_THREAD_ENVIRONMENT, "2") | {"PATH": ""}
    stdout = subprocess.check_output([sys.executable, "script.py"], env=variables)
    expected = train(Config(**settings, workers=1))
    assert json.loads(stdout) == expected.policy([0.6, 0.8, 3.0]).tolist()
    assert read_results("run") == read_results(expected.path)
