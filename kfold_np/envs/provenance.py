"""Detecting whether an environment is unmodified Gymnasium code.

Only such environments are guaranteed to have independent instances, identical in every process.
"""

import base64
import hashlib
import sys
from functools import cache
from importlib import metadata
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, Generic

import gymnasium as gym
import numpy as np
from gymnasium.envs import registration
from gymnasium.utils import seeding
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from kfold_np.envs.factory import Env, iterate_wrappers
from kfold_np.envs.mujoco.runtime import is_mujoco_customized

DATA_TYPES = (int, float, str, tuple, list, dict, np.ndarray, np.generic)


def is_unmodified_gymnasium_env(env: Env, entry_point: Any) -> bool:
    """Require that `entry_point` is a class of Gymnasium, with only the wrappers of `gym.make`.

    The modules of the base classes of `env` and its wrappers, and the helper modules that they
    call, must match the installed release, on disk and in memory.
    """
    wrapper_types = [type(wrapper) for wrapper in iterate_wrappers(env)]
    if not (
        entry_point is type(env.unwrapped)
        and entry_point.__module__.startswith("gymnasium.envs.")
        and getattr(sys.modules[entry_point.__module__], entry_point.__name__, None) is entry_point
        and set(wrapper_types) <= {TimeLimit, OrderEnforcing, PassiveEnvChecker}
        and gym.make is registration.make
        and not is_mujoco_customized()
    ):
        return False
    bases = {base for cls in (type(env.unwrapped), *wrapper_types) for base in cls.__mro__}
    module_names = {base.__module__ for base in bases - {object, Generic}}
    helper_names = {entry_point.__module__.rpartition(".")[0] + ".utils", seeding.__name__}
    return all(map(_is_unmodified, module_names | (helper_names & sys.modules.keys())))


def _is_unmodified(module_name: str) -> bool:
    if not module_name.startswith("gymnasium."):
        return False
    namespace = vars(sys.modules[module_name])
    return _summarize_namespace(namespace, module_name) == _summarize_release(module_name)


@cache
def _summarize_release(module_name: str) -> dict[str, Any] | None:
    """Re-execute and summarize `module_name`, if its file hash matches the wheel's record."""
    path = Path(str(sys.modules[module_name].__file__))
    digest = base64.urlsafe_b64encode(hashlib.sha256(path.read_bytes()).digest()).rstrip(b"=")
    installed_hashes = metadata.distribution("gymnasium").read_text("RECORD") or ""
    if f"sha256={digest.decode()}" not in installed_hashes:
        return None
    namespace = {
        "__name__": module_name,
        "__file__": str(path),
        "__package__": module_name.rpartition(".")[0],
    }
    code: CodeType = sys.modules[module_name].__spec__.loader.get_code(module_name)  # type: ignore[union-attr]
    exec(code, namespace)
    return _summarize_namespace(namespace, module_name)


def _summarize_namespace(namespace: Any, module_name: str) -> dict[str, Any]:
    """Summarize `namespace`, except attributes that Python adds lazily, such as `__slotnames__`."""
    return {
        name: _summarize_value(value, module_name)
        for name, value in namespace.items()
        if not name.startswith("__") or isinstance(value, FunctionType)
    }


def _summarize_value(value: Any, module_name: str) -> Any:
    """Return a summary of `value` that is equal across executions of an unpatched module."""
    match value:
        case type() if value.__module__ == module_name:
            return _summarize_namespace(vars(value), module_name)
        case type():
            return value
        case FunctionType():
            return value.__code__, repr(value.__defaults__), repr(value.__kwdefaults__)
        case property():
            return [_summarize_value(x, module_name) for x in (value.fget, value.fset)]
        case staticmethod() | classmethod():
            return _summarize_value(value.__func__, module_name)
    return repr(value) if isinstance(value, DATA_TYPES) else type(value).__name__
