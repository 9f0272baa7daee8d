"""The provenance metadata in config.json, and the checks of a resumed run against it."""

import platform
import sys
from pathlib import Path
from typing import Any

import gymnasium
import mujoco
import numpy as np

from kfold_np import __version__
from kfold_np.config.settings import Config
from kfold_np.envs.space_serialization import check_spaces_match
from kfold_np.envs.task import Task
from kfold_np.errors import InputError
from kfold_np.storage.checkpoint import Checkpoint
from kfold_np.storage.config_file import Record
from kfold_np.storage.identity import COMPONENT_SETTINGS
from kfold_np.storage.run_directory import CHECKPOINT_FILE, CONFIG_FILE
from kfold_np.training.builders import init_baseline_states
from kfold_np.training.components import UserComponents
from kfold_np.training.input_files import FileStats, hash_env_inputs, hash_source_policy
from kfold_np.training.learner import Learner
from kfold_np.training.object_digest import compute_object_digest
from kfold_np.utils.console import quote_shell_argument
from kfold_np.utils.imports import get_object_name, get_parameters, import_object

FINGERPRINT_PREFIX_ROWS = 16


def make_record(
    requested: Config, resolved: Config, environment: Record, digests: dict[str, str]
) -> Record:
    """Return the provenance record of a run, with an empty `python_objects`."""
    before, after = requested.to_dict(), resolved.to_dict()
    changed = [name for name in after if before[name] != after[name]]
    return {
        "python_objects": {},
        "resolved": {name: {"asked": before[name], "used": after[name]} for name in changed},
        "environment": environment,
        "digests": digests,
        "command": " ".join(map(quote_shell_argument, sys.argv)),
        "versions": get_versions(),
    }


def make_learner_record(
    learner: Learner,
    requested: Config,
    components: UserComponents,
    initial_stats: dict[str, FileStats],
    digests: dict[str, str],
) -> Record:
    environment = describe_environment(learner.config, learner.task, initial_stats)
    record = make_record(requested, learner.config, environment, digests)
    record["backend_used"] = "mujoco-batch" if learner.sampler.is_batched else "gymnasium"
    record["python_objects"] = {k: get_object_name(x) for k, x in components.to_dict().items()}
    if components.env:
        record["python_objects"]["env"] = learner.task.name
        environment["factory"] = describe_factory(components.env)
    return record


def describe_environment(config: Config, task: Task, initial_stats: dict[str, FileStats]) -> Record:
    """Return the provenance metadata of `task`.

    `initial_stats` is the result of `stat_env_paths` before the environment was created.
    """
    return {
        **hash_env_inputs(config, initial_stats),
        "horizon": task.horizon,
        "own_time_limits": task.own_time_limits,
        "has_action_masks": task.has_action_masks,
        **(_compute_fingerprint(task) if task.is_reproducible else {}),
    }


def _compute_fingerprint(task: Task) -> dict[str, float]:
    """Sum the observations and rewards of the reference episodes.

    Gymnasium's built-in code is identified by its version, so a prefix suffices to detect an edited
    model. Chaotic dynamics would amplify CPU-dependent rounding errors over a whole episode.
    """
    trace = np.nan_to_num(task.reference_trace[:, 1:], posinf=0, neginf=0)
    sums = dict(zip(("observations", "rewards"), trace[:FINGERPRINT_PREFIX_ROWS].sum(0).tolist()))
    if not task.is_builtin:
        sums["episode_observations"], sums["episode_rewards"] = trace.sum(0).tolist()
        sums["episode_steps"] = len(trace)
    return sums


def compute_digests(config: Config, components: UserComponents) -> dict[str, str]:
    """Return the digests of the user's objects and plugins and of `init_from`, by setting."""
    objects = components.to_dict()
    for kind, import_path in config.get_import_paths().items():
        if kind not in ("env", *objects):
            objects[kind] = import_object(import_path)
    digests = {COMPONENT_SETTINGS[kind]: compute_object_digest(x) for kind, x in objects.items()}
    if config.init_from:
        digests["init_from"] = hash_source_policy(config.init_from)
    return digests


def get_versions() -> dict[str, str]:
    packages = {module.__name__: module.__version__ for module in (np, gymnasium, mujoco)}
    return {"kfold-np": __version__, "python": platform.python_version(), **packages}


def describe_factory(factory: Any) -> str:
    """Return the name and signature of `factory`, with any ids bound by `partial`."""
    function = getattr(factory, "func", factory)
    ids = [x for x in getattr(factory, "args", ()) if isinstance(x, str)]
    names = [p.name + "=" * (p.default is not p.empty) for p in get_parameters(function)]
    return f"{get_object_name(function)}({', '.join(ids + names)})"


def check_checkpoint(learner: Learner, checkpoint: Checkpoint, path: Path) -> None:
    """Reject `checkpoint` if it does not match the settings or spaces of `learner`."""
    config, actor = learner.config, checkpoint.actor
    check_spaces_match(learner.task.spaces, actor.spaces, str(path))
    actual_and_expected: dict[str, tuple[Any, Any]] = {
        "K": (len(checkpoint.baseline_states), config.K),
        "policy_hidden": (actor.policy.net.sizes[1:-1], config.policy_hidden),
        "dtype": (str(actor.theta.dtype), config.dtype),
    }
    if "baseline" not in learner.plugins.user_names:
        states = [init_baseline_states(learner)[0], *checkpoint.baseline_states]
        expected, *stored = ({name: np.shape(x) for name, x in s.items()} for s in states)
        actual_and_expected["baseline"] = (
            next((x for x in stored if x != expected), expected),
            expected,
        )
    for name, (actual, expected) in actual_and_expected.items():
        if actual != expected:
            raise InputError(
                f"{path / CHECKPOINT_FILE} does not match {name} in {CONFIG_FILE}: "
                f"expected {expected}, got {actual}"
            )


def require_components(expected: list[str], given: list[str], function_name: str) -> None:
    """Require that the component names in `given` match `expected`, those used in training."""
    if set(expected) != set(given):
        arguments = "".join(f", {kind}=..." for kind in expected)
        raise InputError(
            f"this run was trained {'with' if expected else 'without'} Python objects: "
            f"call kfold_np.{function_name}(path{arguments})"
        )
