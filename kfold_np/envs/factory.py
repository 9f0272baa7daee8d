"""Creating an environment from an id or a factory, and reporting its exceptions."""

import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from kfold_np.envs.mujoco.runtime import filter_mujoco_log
from kfold_np.errors import InputError, RunError
from kfold_np.tasks import TASK_SPECS
from kfold_np.utils.imports import add_working_directory_to_path

type Env = gym.Env[Any, Any]
type EnvFactory = Callable[[], Env]

_shown_warnings: set[tuple[str, str]] = set()  # Each entry is a (message, file name) pair.


def make_env(factory: EnvFactory, name: str = "the environment") -> Env:
    """Call `factory`, suppressing the deprecation warnings of Gymnasium's built-in environments."""
    try:
        with warnings.catch_warnings(), filter_mujoco_log():
            warnings.filterwarnings("ignore", ".*(is out of date|settotalmass|latest versioned)")
            env = factory()
    except Exception as error:
        raise InputError(f"cannot make {name}: {type(error).__name__}: {error}") from error
    if not isinstance(env, gym.Env):
        raise InputError(f"the factory returned {type(env).__name__}, expected a gymnasium.Env")
    for attribute in ("observation_space", "action_space"):
        if not isinstance(space := getattr(env, attribute, None), gym.Space):
            raise InputError(f"the {attribute} of {name} is {space!r}, expected a gymnasium.Space")
    return env


def make_registered_env(
    spec: str | EnvSpec, env_kwargs: dict[str, Any], /, **overrides: Any
) -> Env:
    add_working_directory_to_path()
    if isinstance(spec, str):
        spec = TASK_SPECS.get(spec, spec)  # A user may have registered the same id.
    return gym.make(spec, **{"disable_env_checker": True} | env_kwargs | overrides)


def load_env_spec(env_id: str) -> EnvSpec:
    """Return the spec of `env_id` with its entry point loaded, for processes that lack the id."""
    spec = TASK_SPECS.get(env_id) or gym.spec(env_id.rpartition(":")[2])
    creator: Any = spec.entry_point
    return replace(
        spec, entry_point=load_env_creator(creator) if isinstance(creator, str) else creator
    )


@contextmanager
def report_env_errors() -> Iterator[None]:
    """Convert any exception of the environment to a RunError that contains its traceback."""
    try:
        with filter_mujoco_log(), _show_each_warning_once():
            yield
    except InputError, RunError:
        raise
    except Exception as error:
        raise RunError(f"the environment failed:\n{traceback.format_exc().strip()}") from error


@contextmanager
def _show_each_warning_once() -> Iterator[None]:
    """Deduplicate warnings, because `catch_warnings` in `make_env` resets Python's registry.

    A FutureWarning from Gymnasium's source, such as Acrobot's, is suppressed: users cannot fix it.
    """
    show_warning = warnings.showwarning

    def show_new_warning(message: Any, category: type[Warning], filename: str, *args: Any) -> None:
        if category is FutureWarning and Path(filename).is_relative_to(gym.__path__[0]):
            return
        if (str(message), filename) not in _shown_warnings:
            _shown_warnings.add((str(message), filename))
            show_warning(message, category, filename, *args)

    warnings.showwarning = show_new_warning  # type: ignore[assignment]
    try:
        yield
    finally:
        warnings.showwarning = show_warning


def iterate_wrappers(env: Env) -> Iterator[gym.Wrapper[Any, Any, Any, Any]]:
    """Yield the wrappers, outermost first."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


def close_envs(envs: list[Env]) -> None:
    while envs:
        envs.pop().close()
