"""Backward compatibility with runs of earlier releases, whose outputs are in expected.json."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT
from numpy.testing import assert_allclose, assert_equal

from kfold_np import evaluate, load, resume

pytestmark = pytest.mark.usefixtures("no_figures")
STORED_RUNS = ROOT / "tests" / "stored"


@pytest.fixture(params=sorted(path.name for path in STORED_RUNS.iterdir()))
def stored_run(request):
    return load(shutil.copytree(STORED_RUNS / request.param, Path("run")))


@pytest.fixture
def expected(stored_run):
    return json.loads((stored_run.path / "expected.json").read_text())


def test_stored_policy_returns_expected_action(stored_run, expected):
    assert_allclose(stored_run.policy(expected["obs"]), expected["action"], rtol=1e-5)


def test_stored_log_has_expected_steps(stored_run, expected):
    assert stored_run.progress["steps"].tolist() == expected["steps"]


def test_stored_run_evaluates_to_expected_return(stored_run, expected):
    result = evaluate(stored_run, episodes=3, workers=1)
    assert result["return_mean"] == pytest.approx(expected["return"], rel=1e-4)


def test_resume_preserves_stored_settings(stored_run):
    resumed = resume(stored_run.path, iterations=5, workers=1)
    assert resumed.config.to_dict() == stored_run.config.to_dict() | {"iterations": 5}


def test_resume_appends_to_stored_log(stored_run):
    original_log = (stored_run.path / "progress.csv").read_bytes()
    resumed = resume(stored_run.path, iterations=5, workers=1)
    assert resumed.progress["iteration"].tolist() == [1, 2, 3, 4, 5]
    assert (stored_run.path / "progress.csv").read_bytes().startswith(original_log)


@pytest.mark.slow
def test_report_includes_stored_run(stored_run, cli):
    status, stdout, stderr = cli("report", stored_run.path, "--json")
    assert status == 0, stderr
    assert [condition["seeds"] for condition in json.loads(stdout)] == [1]


@pytest.mark.parametrize("column", ["entropy", "success_rate", "seed_correlation"])
@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_column_absent_from_old_format_reads_as_nan(name, column):
    assert_equal(load(STORED_RUNS / name).progress[column], [np.nan, np.nan])


def test_format_1_run_preserves_its_original_defaults():
    expected = {"max_kl": 0.15, "vpg_lr": 3e-4, "cg_stride": 1, "narrow_to": 1, "gamma": 0.995}
    expected["baseline_minibatch"] = None
    config = load(STORED_RUNS / "format-1-vpg").config
    assert {name: getattr(config, name) for name in expected} == expected


def test_format_1_best_checkpoint_is_selected_from_numbered_checkpoints():
    # Progress rows 2 and 3 are sampled with checkpoints 1 and 2, and score 17.8 and 17.5.
    assert load(STORED_RUNS / "format-1-vpg", "best").checkpoint.iteration == 1
