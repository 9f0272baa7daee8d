"""Opening the learner of a stored run, if its inputs are unchanged."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from kfold_np.config.settings import Config
from kfold_np.errors import InputError
from kfold_np.storage.config_file import Record
from kfold_np.storage.identity import FILE_INPUT_PREFIX, compute_identity
from kfold_np.training.components import UserComponents
from kfold_np.training.input_files import find_env_paths, stat_env_paths
from kfold_np.training.learner import Learner, open_learner
from kfold_np.training.object_digest import compute_object_digest
from kfold_np.training.record import compute_digests, make_learner_record


@contextmanager
def open_resumed_learner(
    config: Config, components: UserComponents, record: Record, has_started: bool
) -> Iterator[tuple[Learner, Record]]:
    """Yield the learner and the updated `record`. Reject a modified input file or environment."""
    initial_stats = stat_env_paths(config)
    # A run reads `init_from` only at its start.
    source_config = config.with_settings(init_from=None) if has_started else config
    digests = compute_digests(source_config, components)
    with open_learner(config, components) as learner:
        current = make_learner_record(learner, config, components, initial_stats, digests)
        if not has_started:
            yield learner, current | {"resolved": record["resolved"]}
            return
        changes = compute_identity(config, record).find_differences(
            compute_identity(config, current)
        )
        if not (change := _describe_environment_change(config, changes)):
            yield learner, _record_object_changes(record, digests, changes)
            return
    # If a second instance also differs from the first, the constructor is nondeterministic, and the
    # difference does not indicate an edit.
    with open_learner(config, components) as second:
        traces = learner.task.reference_trace, second.task.reference_trace
        is_file_changed = any(name.startswith(FILE_INPUT_PREFIX) for name in changes)
        if is_file_changed or np.array_equal(*traces, equal_nan=True):
            raise InputError(
                f"{change} since this run started: restore it, or start a new run with --init-from"
            )
        logging.getLogger(__name__).warning("Each instance of this environment is different.")
        yield second, _record_object_changes(record, digests, changes)


def _record_object_changes(record: Record, digests: dict[str, str], changes: set[str]) -> Record:
    """Return `record` with a combined old and new digest for each object in `changes`.

    The modified code may be equivalent, so the run continues.
    """
    combined = {}
    for name in digests:
        if f"{name}.digest" in changes:
            combined[name] = compute_object_digest([record["digests"].get(name), digests[name]])
            logging.getLogger(__name__).warning(
                f"The code or parameters of {name} have changed since this run started, so report "
                "will treat it as a separate condition."
            )
    return record | {"digests": record["digests"] | combined}


def _describe_environment_change(config: Config, changes: set[str]) -> str | None:
    for key, path in find_env_paths(config).items():
        if FILE_INPUT_PREFIX + key in changes:
            return f"{path} has changed"
    if "env.horizon" in changes:
        return "the environment's time limit has changed"
    for name in ("steps", "observations", "rewards"):
        if changes & {f"env.{name}", f"env.episode_{name}"}:
            return f"the environment's {name} for the same seed and actions have changed"
    return None
