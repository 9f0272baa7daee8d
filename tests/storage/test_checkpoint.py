import json
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from helpers import read_results, train_small_run
from numpy.testing import assert_equal

from kfold_np import load, resume
from kfold_np.storage.migrations import FORMAT_VERSION

pytestmark = pytest.mark.usefixtures("no_figures")


def replace_arrays(path, save=np.savez, **changes):
    with np.load(path) as archive:
        arrays = dict(archive) | changes
    save(path, **arrays)


def flip_bit(path):
    content = bytearray(path.read_bytes())
    content[content.index(b"theta.npy") + 200] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("corrupt_file", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:999]), "is damaged"),
        (lambda path: path.write_bytes(b""), "is damaged"),
        (flip_bit, "is damaged"),
        (Path.unlink, "does not exist"),
        (partial(replace_arrays, format_version=FORMAT_VERSION + 1), "newer format"),
        (partial(replace_arrays, theta=np.zeros(3)), "got float64 of shape (3,)"),
        (partial(replace_arrays, obs_mean=np.full(4, np.nan)), "obs_mean must be finite"),
        (partial(replace_arrays, theta=np.array([print], object)), "not an archive of plain"),
        (partial(replace_arrays, **{"baseline.0.w": np.zeros(3)}), "does not match baseline"),
    ],
)
@pytest.mark.slow
def test_resume_rejects_invalid_checkpoint_without_modifying_files(cli, corrupt_file, message):
    directory = train_small_run().path
    corrupt_file(directory / "checkpoint.npz")
    expected = {path: path.read_bytes() for path in directory.iterdir()}
    status, _, stderr = cli("resume", directory, "--iterations", 5)
    assert (status, stderr.count("\n")) == (2, 1), stderr
    assert message in stderr
    assert {path: path.read_bytes() for path in directory.iterdir()} == expected


@pytest.mark.parametrize("changes", [{"save": np.savez_compressed}, {"custom": np.arange(3)}])
def test_resaved_checkpoint_resumes_identically(changes):
    directory = train_small_run().path
    replace_arrays(directory / "checkpoint.npz", **changes)
    resume(directory, iterations=3, workers=1)
    expected = train_small_run().path
    resume(expected, iterations=3, workers=1)
    assert_equal(read_results(directory), read_results(expected))


@pytest.fixture
def run_with_custom_module(monkeypatch, tmp_path):
    """Return a run whose config.json names an importable module that raises on import."""
    directory = train_small_run().path
    Path("untrusted.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    path = directory / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"env": "untrusted:Env-v0"}))
    return directory


def test_load_does_not_import_environment_module(run_with_custom_module):
    assert load(run_with_custom_module).policy(np.zeros(4)) in (0, 1)
    assert "untrusted" not in sys.modules


@pytest.mark.slow
def test_report_does_not_import_environment_module(run_with_custom_module, cli):
    assert cli("report", run_with_custom_module)[0] == 0
    assert "untrusted" not in sys.modules
