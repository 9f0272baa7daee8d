"""Converting the files of older formats to the current one. No other module reads old formats.

Format 1 is that of release 0.1.0, and format 2 that of release 0.2.0.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from kfold_np.errors import InputError
from kfold_np.numerics import Array

FORMAT_VERSION = 3
# The settings missing from each format, with the values that reproduce its behavior.
MISSING_SETTINGS: dict[int, dict[str, Any]] = {
    1: {"cg_stride": 1, "narrow_to": 1.0, "std_rate": 1.0},
    2: {"action_masks": False, "shared_seeds": False, "action_scale": 1.0, "baseline_rate": 1.0},
}


def check_format_version(version: Any, path: Path) -> None:
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"{path} has the newer format {version}, and this release reads formats up to "
            f"{FORMAT_VERSION}: upgrade kfold-np"
        )
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(f"{path} has an unknown format_version, {version!r}")


def migrate_config(content: dict[str, Any], path: Path) -> dict[str, Any]:
    """Return the content of a config.json in the current format."""
    version = content.get("format_version", FORMAT_VERSION)
    check_format_version(version, path)
    for old_version, settings in MISSING_SETTINGS.items():
        if version <= old_version:
            content = settings | content
    if version <= 2 and "versions" in content:
        # These settings were not configurable in formats 1 and 2.
        content["migrated"] = MISSING_SETTINGS[2]
    environment = content.get("environment")
    if isinstance(environment, dict) and "episode lengths" in environment:
        environment["horizon"] = environment.pop("episode lengths")
    return content


def migrate_checkpoint(read_array: Callable[[str], Array], path: Path) -> dict[str, Array]:
    """Return the arrays that the current format adds to this checkpoint, or changes in it."""
    version = read_array("format_version").item()
    arrays: dict[str, Array] = {}
    check_format_version(version, path)
    if version <= 2:
        added = {"action_masks": False, "action_scale": 1.0}
        added |= {"fixed_length": 0, "mean_reward": 0.0, "seed_correlation": 0.0}
        arrays |= {name: np.array(value) for name, value in added.items()}
    if version == 1:
        mean_length, batch_count = read_array("mean_length"), max(int(read_array("iteration")), 1)
        spaces = [_migrate_space(space) for space in json.loads(read_array("spaces").tobytes())]
        arrays |= {
            # The old format's normalizer added 1e-12 to the variance.
            "obs_var": read_array("obs_var") + 1e-12,
            "episodes": np.array(
                round(int(read_array("steps")) / float(mean_length) / batch_count)
            ),
            "previous_length": mean_length,
            "spaces": np.frombuffer(json.dumps(spaces).encode(), np.uint8),
        }
    return arrays


def _migrate_space(description: list[Any]) -> list[Any]:
    """Convert a space `description` from format 1 to the current format.

    Format 1 has no dtype for MultiDiscrete, and stores the keys of a Dict as JSON values.
    """
    match description:
        case ["MultiDiscrete", _, _]:
            return [*description, "int64"]
        case [("Tuple" | "OneOf") as kind, *parts]:
            return [kind, *map(_migrate_space, parts)]
        case ["Dict", *items]:
            keys = [str(tuple(key) if isinstance(key, list) else key) for key, _ in items]
            return ["Dict", *([key, _migrate_space(part)] for key, (_, part) in zip(keys, items))]
    return description
