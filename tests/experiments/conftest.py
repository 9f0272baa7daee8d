from pathlib import Path

import pytest
from helpers import SMALL_SETTINGS

from kfold_np import sweep
from kfold_np.experiments import jobs


@pytest.fixture(autouse=True)
def no_report_figures(request, monkeypatch, no_figures):
    if "report_figures" not in request.fixturenames:
        monkeypatch.setattr("kfold_np.experiments.report.is_matplotlib_installed", lambda: False)


@pytest.fixture
def report_figures():
    """Enable the rendering of figures in `report`."""


@pytest.fixture
def in_process_jobs(monkeypatch):
    monkeypatch.setattr(jobs, "call_in_subprocess", lambda cancel, function, *args: function(*args))


@pytest.fixture
def run_sweep(in_process_jobs):
    """Return a function that runs a sweep in process, in s/, and returns the run directories."""
    defaults = SMALL_SETTINGS | {"env": "CartPole-v1", "horizon": 30, "iterations": 1, "jobs": 1}
    return lambda **settings: [Path(run["path"]) for run in sweep(out="s", **defaults | settings)]
