import ctypes
import tempfile
from pathlib import Path

import mujoco
import pytest
from helpers import read_results, train_small_run
from numpy.testing import assert_equal

from kfold_np.envs.mujoco import runtime

SPHERE_XML = "<mujoco><worldbody><body><freejoint/><geom size='1'/></body></worldbody></mujoco>"


@pytest.fixture
def model(monkeypatch, tmp_path):
    """Yield a model, with MuJoCo's default warning handler installed."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    previous_handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(None)
    yield mujoco.MjModel.from_xml_string(SPHERE_XML)
    mujoco.set_mju_user_warning(previous_handler)


def trigger_divergence(model):
    data = mujoco.MjData(model)
    data.qvel[0] = 1e30
    mujoco.mj_step(model, data)


def test_log_filter_suppresses_divergence_warning(model, capfd):
    with runtime.filter_mujoco_log():
        trigger_divergence(model)
    assert capfd.readouterr() == ("", "")
    assert list(Path().glob("mujoco*", case_sensitive=False)) == []


def test_log_filter_prints_other_warnings_to_stderr(model, capfd):
    view = mujoco.MjvOption(), None, mujoco.MjvCamera(), mujoco.mjtCatBit.mjCAT_ALL
    with runtime.filter_mujoco_log():
        mujoco.mjv_updateScene(model, mujoco.MjData(model), *view, mujoco.MjvScene(model, 0))
    stdout, stderr = capfd.readouterr()
    assert (stdout, stderr.count("\n")) == ("", 1)
    assert "geom" in stderr


def test_log_filter_restores_log_file_on_exit(model):
    with runtime.filter_mujoco_log():
        pass
    trigger_divergence(model)
    assert "unstable" in Path("MUJOCO_LOG.TXT").read_text()


@pytest.mark.slow
def test_results_are_identical_without_timer_callback_symbol(monkeypatch, no_figures):
    expected = read_results(train_small_run("Hopper-v5").path)
    load_library = ctypes.CDLL

    def load_library_except_mujoco(name):
        if "mujoco" in name:
            raise OSError(name)
        return load_library(name)

    monkeypatch.setattr(ctypes, "CDLL", load_library_except_mujoco)
    monkeypatch.setattr(runtime, "_get_timer_callback", runtime._get_timer_callback.__wrapped__)
    assert_equal(read_results(train_small_run("Hopper-v5").path), expected)
