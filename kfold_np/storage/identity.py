"""The identity of a run: the settings that affect its result, and the contents of its inputs.

`sweep`, `report` and `resume` all compare runs with `RunIdentity.find_differences`.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

from kfold_np.config.settings import Config, Settings
from kfold_np.config.task_defaults import TASK_DEPENDENT_SETTINGS
from kfold_np.storage.config_file import Record, get_requested_settings
from kfold_np.utils.json_leaves import iterate_json_leaves

# `preset` affects the result only through the settings that it assigns.
RESULT_NEUTRAL_SETTINGS = ("preset", "backend", "keep_every", "tensorboard")
# The setting that each keyword of `train` replaces.
COMPONENT_SETTINGS = {
    "env": "env",
    "rule": "algo",
    "baseline": "baseline",
    "advantages": "advantages",
}
# Keys of record["environment"]: sums over the first steps, and over whole reference episodes.
FINGERPRINT_KEYS = (
    *("observations", "rewards"),
    *("episode_steps", "episode_observations", "episode_rewards"),
)
FINGERPRINT_INPUTS = frozenset(f"env.{key}" for key in FINGERPRINT_KEYS)
FINGERPRINT_TOLERANCE = 1e-5  # A relative tolerance, for CPU-dependent rounding errors.
SIMULATOR_PACKAGES = ("gymnasium", "mujoco")
FILE_INPUT_PREFIX = "env.file."


@dataclass(frozen=True)
class RunIdentity:
    """An input is named SETTING.DETAIL, such as env.file.data, algo.digest or env.rewards."""

    settings: Settings  # The resolved settings, excluding those that cannot affect the result.
    inputs: dict[str, Any]  # Digests and fingerprint values.
    defaulted: frozenset[str]  # The settings that have their task-dependent default.
    simulator_versions: tuple[str | None, ...]

    def find_differences(self, other: RunIdentity) -> set[str]:
        """Return the settings and inputs present in both `self` and `other` whose values differ.

        Unused settings and unrecorded inputs are absent, so they are not compared.
        """
        names = {name for name, x in self.settings.items() if other.settings.get(name, x) != x}
        shared_inputs = self.inputs.keys() & other.inputs.keys()
        # An input with a digest is identified by its content, not by its path.
        if "init_from.digest" in shared_inputs:
            names.discard("init_from")
        if "env_kwargs" in names:
            a, b = (_drop_hashed_paths(x.settings, shared_inputs) for x in (self, other))
            names -= {"env_kwargs"} if a == b else set()
        if self.simulator_versions != other.simulator_versions:
            # A simulator upgrade changes these values even if the environment is unmodified.
            shared_inputs -= {"env.horizon", *FINGERPRINT_INPUTS}
        return names | {n for n in shared_inputs if not _is_close(self.inputs[n], other.inputs[n])}

    def merge(self, other: RunIdentity) -> RunIdentity:
        """Return the union of `self` and `other`, for which `find_differences` must be empty."""
        settings, inputs = other.settings | self.settings, other.inputs | self.inputs
        return RunIdentity(
            settings, inputs, self.defaulted | other.defaulted, self.simulator_versions
        )

    def drop_fingerprint(self) -> RunIdentity:
        """Remove the fingerprint, which varies between instances if the constructor is random."""
        inputs = {name: x for name, x in self.inputs.items() if name not in FINGERPRINT_INPUTS}
        return replace(self, inputs=inputs)


def compute_identity(config: Config, record: Record) -> RunIdentity:
    """Return the `RunIdentity` for the resolved `config` and its `record`."""
    environment, requested = record["environment"], get_requested_settings(config, record)
    inputs = {
        f"env.{key}": value
        for key, value in environment.items()
        if key.startswith("file.") or key in ("horizon", *FINGERPRINT_KEYS)
    }
    digests = record["digests"] | ({} if "env" in record["python_objects"] else {"env": "id"})
    return RunIdentity(
        settings=_get_effective_settings(config, record),
        inputs=inputs | {f"{name}.digest": digest for name, digest in digests.items()},
        defaulted=frozenset(name for name in TASK_DEPENDENT_SETTINGS if requested[name] is None),
        simulator_versions=tuple(map(record["versions"].get, SIMULATOR_PACKAGES)),
    )


def _get_effective_settings(config: Config, record: Record) -> Settings:
    environment = record["environment"]
    object_names = {
        setting: str(record["python_objects"][kind])
        for kind, setting in COMPONENT_SETTINGS.items()
        if kind in record["python_objects"]
    }
    # A Python object can read the same settings as a plugin that is named by an import path.
    as_plugins = config.with_settings(**dict.fromkeys(object_names, "python:object"))
    ignored = {*RESULT_NEUTRAL_SETTINGS, *as_plugins.get_unused_settings()} - {"min_episodes"}
    if environment.get("has_action_masks") is False:
        ignored.add("action_masks")
    # Only episodes that are deterministic given their seed have a fingerprint.
    if "rewards" in environment:
        ignored.add("num_envs")
    settings = config.to_dict() | object_names
    settings["min_episodes"] = config.min_episodes if config.min_episodes > config.K else 1
    settings["num_envs"] = config.num_envs or 1
    return {name: value for name, value in settings.items() if name not in ignored}


def _drop_hashed_paths(settings: Settings, input_names: set[str]) -> dict[str, Any]:
    leaves = iterate_json_leaves(settings["env_kwargs"])
    return {key: value for key, value in leaves if FILE_INPUT_PREFIX + key not in input_names}


def _is_close(a: Any, b: Any) -> bool:
    if isinstance(a, float) and isinstance(b, float):
        return math.isclose(a, b, rel_tol=FINGERPRINT_TOLERANCE)
    return bool(a == b)
