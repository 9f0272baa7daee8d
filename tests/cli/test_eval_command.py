"""The JSON and video output of the `eval` command."""

import json
import sys
from ctypes.util import find_library
from pathlib import Path

import gymnasium as gym
import imageio.v3 as iio
import pytest
from helpers import SMALL_FLAGS, start_cli_process, train_small_run, wait_for_exit

from kfold_np.api.video import _select_tracking_camera

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.mark.slow
def test_environment_in_the_working_directory_is_evaluated_in_workers():
    Path("local_envs.py").write_text(
        "import gymnasium as gym\n"
        "from toy_envs import Toy\n"
        "class Local(Toy): pass\n"
        "gym.register('Local-v0', 'local_envs:Local', max_episode_steps=50)\n"
    )
    parallel_flags = ["--workers", 2, "--num-envs", 2]
    flags = ["--env", "local_envs:Local-v0", *SMALL_FLAGS, "--iterations", 1, "--out", "run"]
    assert wait_for_exit(start_cli_process(*flags, *parallel_flags))[0] == 0
    _, stdout, stderr = wait_for_exit(start_cli_process("eval", "run", "--json", *parallel_flags))
    assert json.loads(stdout)["length_mean"] == 2
    assert "Importing the module 'local_envs'" in stderr


def test_json_output_excludes_environment_stdout(cli, capsys):
    run = train_small_run("toy_envs:Toy-v0", env_kwargs={"fault": "print"})
    assert capsys.readouterr().out
    assert json.loads(cli("eval", run.path, "--json", "--workers", 1)[1])["length_mean"] == 2


def test_video_has_the_frames_of_one_episode(cli):
    run = train_small_run("toy_envs:Renderable-v0", iterations=1)
    cli("eval", run.path, "--episodes", 3, "--workers", 1, "--video", "videos/episode.gif")
    assert iio.imread("videos/episode.gif")[:, 0, 0, 0].tolist() == [0, 50, 100, 150]


def test_video_requires_the_rgb_array_render_mode(cli):
    run = train_small_run("toy_envs:Toy-v0", iterations=1)
    status, _, stderr = cli("eval", run.path, "--workers", 1, "--video", "episode.gif")
    assert status == 2
    assert "rgb_array" in stderr


@pytest.mark.parametrize("fps", [15, 30, 60])
@pytest.mark.slow
def test_video_duration_equals_the_simulated_time(cli, fps):
    settings = {"env_kwargs": {"rate": fps}, "batch_size": 1, "iterations": 1}
    run = train_small_run("side_effect_envs:FrameRate-v0", **settings)
    cli("eval", run.path, "--episodes", 2, "--workers", 1, "--video", "episode.gif")
    indices = range(len(iio.imread("episode.gif")))
    assert sum(iio.immeta("episode.gif", index=i)["duration"] for i in indices) == 1000 * 60 / fps


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="requires X11 or OSMesa")
@pytest.mark.parametrize("variables", [{}, {"DISPLAY": "stale"}, {"MUJOCO_GL": "OSMesa"}], ids=str)
def test_headless_video_renders_or_names_the_missing_library(variables):
    run = train_small_run("Hopper-v4", horizon=12)
    variables = {"DISPLAY": "", "WAYLAND_DISPLAY": "", "MUJOCO_GL": ""} | variables
    flags = ["--video", "episode.gif", "--workers", 1]
    status, _, stderr = wait_for_exit(start_cli_process("eval", run.path, *flags, env=variables))
    if find_library("OSMesa"):
        assert (status, stderr) == (0, "")
        assert iio.imread("episode.gif").std() > 10
    else:
        assert (status, stderr.count("\n"), "OSMesa" in stderr) == (2, 1, True), stderr


def test_video_uses_the_tracking_camera():
    env = gym.make("Hopper-v5").unwrapped
    _select_tracking_camera(env)
    assert env.mujoco_renderer.camera_id == env.model.camera("track").id
