"""Environments that write to native streams, raise, block or render."""

import atexit
import ctypes
import os
import sys
import time
from pathlib import Path
from typing import ClassVar

import gymnasium as gym
import numpy as np
from toy_envs import Toy


class NativeOutput(Toy):
    """Bypasses `sys.stdout` with an unbuffered write, a buffered C write and a write at exit."""

    def reset(self, **options):
        os.write(1, b"unbuffered output\n")
        ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None).puts(b"C stdio output")
        if "--json" in sys.argv:  # Register only in the CLI subprocess, not in pytest.
            atexit.register(os.write, 1, b"atexit output\n")
        return super().reset(**options)


class BrokenPipe(Toy):
    def step(self, action):
        raise BrokenPipeError("the simulator's socket closed")


class Blocking(Toy):
    """If the file `block` exists, `reset` creates PID.open and blocks. `close` deletes it."""

    def __init__(self):
        super().__init__()
        self.marker_file = None

    def reset(self, *, seed=None, options=None):
        if Path("block").exists():
            self.marker_file = Path(f"{os.getpid()}.open")
            self.marker_file.touch()
            while True:
                time.sleep(0.05 if sys.platform == "win32" else 100)
        return super().reset(seed=seed)

    def close(self):
        if self.marker_file:
            self.marker_file.unlink(missing_ok=True)


class FrameRate(Toy):
    """Renders frames, with `rate` as its `render_fps`."""

    metadata: ClassVar = {"render_modes": ["rgb_array"]}

    def __init__(self, rate, render_mode=None):
        super().__init__(length=60)
        self.render_mode = render_mode
        self.metadata = self.metadata | {"render_fps": rate}

    def render(self):
        return np.full((8, 8, 3), 4 * self.t, np.uint8)


for env_class in (NativeOutput, BrokenPipe, Blocking, FrameRate):
    gym.register(f"{env_class.__name__}-v0", env_class, max_episode_steps=60)
