"""Recording one episode as a GIF."""

import os
import sys
import warnings
from contextlib import closing
from ctypes.util import find_library
from pathlib import Path
from typing import Any

import glfw
import gymnasium as gym
import imageio.v3 as iio
import mujoco
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv

from kfold_np.envs.backend import GymnasiumBackend
from kfold_np.envs.factory import Env
from kfold_np.envs.task import Task
from kfold_np.errors import InputError
from kfold_np.sampling.rollout import RolloutRequest, collect_rollouts
from kfold_np.utils.files import write_atomically

FPS, MAX_FRAMES = 25, 500


class _FrameRecorder(gym.Wrapper[Any, Any, Any, Any]):
    """Renders at about FPS frames per simulated second, up to MAX_FRAMES frames."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        rate = env.metadata.get("render_fps") or FPS
        self.frame_interval = max(1, round(rate / FPS))
        self.frame_milliseconds, self.step_count = 1000 * self.frame_interval / rate, 0
        self.frames: list[Any] = []

    def step(self, action: Any) -> Any:
        if self.step_count % self.frame_interval == 0 and len(self.frames) < MAX_FRAMES:
            try:
                self.frames.append(np.array(self.env.render()))
            except Exception as error:
                raise InputError(f"--video cannot render: {error}") from error
            if self.frames[-1].ndim < 2:
                raise InputError(f"--video expected an image from render(), got {self.frames[-1]}")
        self.step_count += 1
        return self.env.step(action)

    def compute_durations(self) -> list[int]:
        """Return each frame's duration in ms, rounding the cumulative time to GIF's 10 ms unit."""
        timestamps = np.round(self.frame_milliseconds * np.arange(len(self.frames) + 1), -1)
        return np.diff(timestamps).astype(int).tolist()


def prepare_video(task: Task, instance: Env, path: Path) -> None:
    """Validate the preconditions of `record_video`, so that errors precede the evaluation."""
    if path.suffix.lower() != ".gif":
        raise InputError(f"--video writes a GIF: expected the suffix .gif, got {path.name}")
    if task.is_registered and "rgb_array" not in task.render_modes:
        raise InputError(f"--video requires the render mode rgb_array, got {task.render_modes}")
    if not task.is_registered and instance.render_mode != "rgb_array":
        raise InputError(f'--video requires render_mode="rgb_array", got {instance.render_mode!r}')
    if isinstance(instance.unwrapped, MujocoEnv):
        _select_opengl_backend()


def record_video(task: Task, request: RolloutRequest, path: Path) -> None:
    """Run the episode of `request` on a new environment instance, and write a GIF to `path`."""
    options = {"render_mode": "rgb_array"} if task.is_registered else {}
    with closing(task.make_instance(**options)) as env:
        recorder = _FrameRecorder(env)
        if isinstance(env.unwrapped, MujocoEnv):
            _select_tracking_camera(env.unwrapped)
        try:
            collect_rollouts(GymnasiumBackend(task, [recorder], 1), request, task.truncation_step)
        except (gym.error.DependencyNotInstalled, ImportError) as error:
            raise InputError(f"--video cannot render: {error}") from error
    timing: dict[str, Any] = {"duration": recorder.compute_durations(), "loop": 0}
    write_atomically(path, iio.imwrite("<bytes>", recorder.frames, extension=".gif", **timing))


def _select_tracking_camera(env: MujocoEnv) -> None:
    """Select the model's tracking camera, if any, because the robot exits the default view."""
    if env.camera_id is None and env.camera_name is None:
        track = mujoco.mj_name2id(env.model, mujoco.mjtObj.mjOBJ_CAMERA, "track")
        env.mujoco_renderer.camera_id = track


def _select_opengl_backend() -> None:
    """Set MUJOCO_GL to one of Gymnasium's three backends. With no display, render in software."""
    name = os.environ.get("MUJOCO_GL", "").strip().lower()
    if name not in ("egl", "osmesa"):
        name = "glfw" if _has_display() else "osmesa"
    if name == "osmesa" and sys.platform != "linux":
        raise InputError("--video requires a display")
    if name == "osmesa" and not find_library("OSMesa"):
        raise InputError(
            "--video without a display requires OSMesa: apt-get install libosmesa6, "
            "or set MUJOCO_GL=egl"
        )
    os.environ["MUJOCO_GL"] = name


def _has_display() -> bool:
    """Return whether a connection to DISPLAY succeeds. It may be stale after SSH disconnects."""
    with warnings.catch_warnings(action="ignore"):
        return bool(glfw.init())
