import os
import signal

from kfold_np.utils.cpu import SINGLE_THREAD_ENVIRONMENT

os.environ.update(SINGLE_THREAD_ENVIRONMENT)  # Set the thread limits before NumPy is imported.

import pytest
from hypothesis import HealthCheck, Phase, settings

# Hypothesis is derandomized by default. HYPOTHESIS_PROFILE=deep generates more, random examples.
common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=20, derandomize=True, **common)
settings.register_profile("deep", max_examples=300, derandomize=False, **common)
settings.register_profile("no-shrinking", settings.get_profile("quick"), phases=[Phase.generate])
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))
# A shell starts a background job with SIGINT ignored, which the tests' subprocesses would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def use_temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def no_figures(monkeypatch):
    """Disable the rendering of curves.png, which dominates the run time of most tests."""
    monkeypatch.setattr("kfold_np.api.training.is_matplotlib_installed", lambda: False)


@pytest.fixture
def cli(capsys):
    """Return a function that runs the CLI in process and returns (status, stdout, stderr)."""
    from kfold_np.cli.main import main

    def run_cli(*words):
        status = main([str(word) for word in words])
        return status, *capsys.readouterr()

    return run_cli
