"""The state of a run between two iterations, stored as an .npz archive without pickles."""

import io
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kfold_np.core.baselines import BaselineState
from kfold_np.core.batch_sizing import LengthHistory
from kfold_np.core.crossfit import EarlierBatches
from kfold_np.core.normalizer import CLIP_HIGH, Normalizer
from kfold_np.envs.space_serialization import StoredSpaces, serialize_spaces
from kfold_np.errors import InputError
from kfold_np.numerics import Array
from kfold_np.numerics.mlp import MLP
from kfold_np.sampling.actor import Actor, build_policy
from kfold_np.storage.migrations import FORMAT_VERSION, migrate_checkpoint
from kfold_np.utils.files import write_atomically

MAX_COMPRESSION_RATIO = 20  # Bounds the memory that a recompressed archive can allocate.
MAX_FOLD_COUNT = 10**4  # Bounds the memory that a corrupt K can allocate.


@dataclass(frozen=True)
class Checkpoint:
    """The training state, without generators: random streams derive from the seed and iteration."""

    iteration: int
    step_count: int
    lengths: LengthHistory
    actor: Actor
    baseline_states: list[BaselineState]
    earlier: EarlierBatches


def save_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    actor = checkpoint.actor
    arrays: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "iteration": checkpoint.iteration,
        "steps": checkpoint.step_count,
        "episodes": checkpoint.lengths.episode_count,
        "mean_length": checkpoint.lengths.last_mean,
        "previous_length": checkpoint.lengths.previous_mean,
        **checkpoint.earlier._asdict(),
        "theta": actor.theta,
        "policy_sizes": actor.policy.net.sizes,
        "policy_tanh": actor.policy.net.tanh_layer_count,
        "action_masks": actor.uses_action_masks,
        "action_scale": actor.spaces.action_scale,
        "obs_count": actor.normalizer.count,
        "obs_mean": actor.normalizer.mean,
        "obs_var": actor.normalizer.var,
        "obs_std": actor.normalizer.std,  # obs_std and obs_clip are for external readers.
        "obs_clip": CLIP_HIGH,
        "spaces": np.frombuffer(serialize_spaces(actor.spaces), np.uint8),
        "K": len(checkpoint.baseline_states),
    }
    for k, state in enumerate(checkpoint.baseline_states):
        arrays |= {f"baseline.{k}.{name}": value for name, value in state.items()}
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    write_atomically(path, buffer.getvalue())


def load_checkpoint(path: Path) -> Checkpoint:
    if not path.is_file():
        raise InputError(f"{path} does not exist")
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            return _read_checkpoint(_ArchiveReader(archive, path), archive)
    except InputError, PermissionError:
        raise
    except Exception as error:  # Corruption can raise almost any exception in zipfile or NumPy.
        cause = "it is not an archive of plain arrays" if "pickle" in str(error) else error
        raise InputError(f"{path} is damaged: {cause}") from error


class _ArchiveReader:
    """Reads arrays by name, in the current format, and bounds their total decompressed size."""

    def __init__(self, archive: Any, path: Path) -> None:
        self.archive = archive
        self.remaining_bytes = MAX_COMPRESSION_RATIO * path.stat().st_size + 10**8
        self.migrated = migrate_checkpoint(self._read_stored_array, path)

    def _read_stored_array(self, name: str) -> Array:
        self.remaining_bytes -= self.archive.zip.getinfo(f"{name}.npy").file_size
        if self.remaining_bytes < 0:
            raise ValueError(
                f"{name} decompresses to over {MAX_COMPRESSION_RATIO} times the file size"
            )
        return self.archive[name]

    def read_array(self, name: str) -> Array:
        return self.migrated[name] if name in self.migrated else self._read_stored_array(name)

    def read_finite_array(self, name: str, *shape: int, above: float = -np.inf) -> Array:
        array = self.read_array(name)
        if array.shape != shape or array.dtype.kind != "f":
            raise ValueError(
                f"expected {name} to be a float array of shape {shape}, "
                f"got {array.dtype} of shape {array.shape}"
            )
        if not np.all((above < array) & (array < np.inf)):
            raise ValueError(f"{name} must be finite and above {above}, got {array.tolist()!s:.60}")
        return array


def _read_checkpoint(reader: _ArchiveReader, names: Iterable[str]) -> Checkpoint:
    read, read_finite = reader.read_array, reader.read_finite_array
    spaces = StoredSpaces(
        json.loads(read("spaces").tobytes()), float(read_finite("action_scale", above=0))
    )
    net = MLP(tuple(read("policy_sizes").tolist()), int(read("policy_tanh")))
    theta = read_finite("theta", net.parameter_count + spaces.continuous_action_dim)
    mean, var = (read_finite(name, spaces.obs_size) for name in ("obs_mean", "obs_var"))
    normalizer = Normalizer(int(read("obs_count")), mean, var)
    actor = Actor(build_policy(spaces, net), theta, normalizer, spaces, bool(read("action_masks")))
    means = (float(read_finite(name, above=0)) for name in ("mean_length", "previous_length"))
    lengths = LengthHistory(int(read("episodes")), *means)
    statistics = (float(read_finite(name)) for name in ("mean_reward", "seed_correlation"))
    earlier = EarlierBatches(int(read("fixed_length")), *statistics)
    states: list[BaselineState] = [{} for _ in range(min(int(read("K")), MAX_FOLD_COUNT))]
    for name in names:
        if name.startswith("baseline."):
            _, k, key = name.split(".", 2)
            states[int(k)][key] = read(name)
    return Checkpoint(int(read("iteration")), int(read("steps")), lengths, actor, states, earlier)
