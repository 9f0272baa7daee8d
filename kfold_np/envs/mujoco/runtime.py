"""MuJoCo's process-wide settings, changed for the duration of a block, and its warning counters."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from inspect import isbuiltin
from pathlib import Path
from tempfile import gettempdir
from typing import Any
from uuid import uuid4

import mujoco

# Gymnasium's bundled models trigger "settotalmass". "simulation is unstable" is counted in the
# `diverged` column.
SUPPRESSED_WARNINGS = ("settotalmass", "simulation is unstable")
PHYSICS_CALLBACKS = ("control", "passive", "contactfilter", "act_dyn", "act_gain", "act_bias")
DIVERGENCE_COUNTERS = slice(
    int(mujoco.mjtWarning.mjWARN_BADQPOS), int(mujoco.mjtWarning.mjWARN_BADQACC) + 1
)


def get_mujoco_data(env: Any) -> Any:
    """Return the MjData of `env`, or None if `env` is not a MuJoCo environment."""
    data = getattr(env.unwrapped, "data", None)
    return data if isinstance(data, mujoco.MjData) else None


def is_mujoco_customized() -> bool:
    """Return whether this process has set a physics callback or patched a MuJoCo function."""
    return any(getattr(mujoco, f"get_mjcb_{name}")() for name in PHYSICS_CALLBACKS) or any(
        not isbuiltin(function) for name, function in vars(mujoco).items() if name.startswith("mj_")
    )


def has_diverged(data: Any) -> bool:
    """Return whether the warning counters of `data` record an unstable simulation.

    MuJoCo resets an unstable simulation without raising an exception.
    """
    return bool(data.warning.number[DIVERGENCE_COUNTERS].any())


def clear_divergence(data: Any) -> None:
    data.warning.number[DIVERGENCE_COUNTERS] = 0


@contextmanager
def filter_mujoco_log() -> Iterator[None]:
    """Print MuJoCo's warnings on context exit, except `SUPPRESSED_WARNINGS`.

    MuJoCo's log has no filter, so it is redirected from MUJOCO_LOG.TXT to a temporary file.
    """
    log_path = Path(gettempdir(), f"mujoco-{uuid4().hex}.txt")
    previous, config = mujoco.MjLogConfig.get(), mujoco.MjLogConfig.get()
    config.logto_console, config.logto_file, config.logfile = False, True, str(log_path)
    config.set()
    try:
        yield
    finally:
        previous.set()
        if log_path.exists():
            for line in log_path.read_text(errors="replace").splitlines():
                if line and not any(warning in line for warning in SUPPRESSED_WARNINGS):
                    print(f"MuJoCo: {line}", file=sys.stderr)
            log_path.unlink()


@contextmanager
def disable_mujoco_timers() -> Iterator[None]:
    """Disable the profiler, which reads the clock around every stage of every step.

    The C library disables it by default, and it modifies no state except `data.timer`.
    """
    callback = _get_timer_callback()
    previous, callback.value = callback.value, None
    try:
        yield
    finally:
        callback.value = previous


@cache
def _get_timer_callback() -> ctypes.c_void_p:
    """Return the pointer `mjcb_time`, which `set_mjcb_time(None)` does not clear, or a dummy."""
    try:
        library = "mujoco.dll" if sys.platform == "win32" else mujoco._callbacks.__file__
        return ctypes.c_void_p.in_dll(ctypes.CDLL(library), "mjcb_time")
    except AttributeError, OSError, ValueError:
        return ctypes.c_void_p()
