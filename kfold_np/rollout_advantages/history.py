"""The state that `memory` stores between calls of `advantages`."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kfold_np.core.baselines import BaselineState
from kfold_np.core.crossfit import AdvantageEstimate
from kfold_np.errors import InputError
from kfold_np.numerics import Array
from kfold_np.rollout_advantages.buffer import BufferLayout

HISTORY_KEY = "history"


class Settings(NamedTuple):
    """The values that must be equal in all calls that share a `memory`."""

    K: int
    gamma: float
    baseline: str
    env_count: int
    feature_count: int


@dataclass(frozen=True)
class History:
    settings: Settings
    states: list[BaselineState]  # The baseline state of each fold.
    elapsed_steps: Array  # (E,): the step count of each column's incomplete episode, or 0.
    last_folds: Array  # (E,): the fold of each column's last episode, or −1.
    seed_correlation: float = 0.0  # ρ in the last buffer, or 0 if it had no groups.

    def get_start_steps(self, layout: BufferLayout) -> Array:
        """Return each episode's number of steps in earlier buffers, (N,)."""
        return np.where(layout.episode_indices == 0, self.elapsed_steps[layout.env_indices], 0)

    def record_buffer(
        self, layout: BufferLayout, folds: Array, estimate: AdvantageEstimate
    ) -> History:
        """Return the history after a buffer whose episodes were in `folds` (N,)."""
        is_last = np.diff(layout.env_indices, append=layout.env_count) > 0
        columns = layout.env_indices[is_last]
        elapsed_steps, last_folds = np.zeros_like(self.elapsed_steps), self.last_folds.copy()
        elapsed_steps[columns] = (self.get_start_steps(layout) + layout.lengths)[is_last]
        last_folds[columns] = folds[is_last]
        elapsed_steps *= layout.incomplete_envs
        rho = float(np.nan_to_num(estimate.seed_correlation))
        return History(self.settings, estimate.states, elapsed_steps, last_folds, rho)


def create_history(settings: Settings, states: list[BaselineState]) -> History:
    E = settings.env_count
    return History(settings, states, np.zeros(E, int), np.full(E, -1))


def load_history(memory: dict[str, History] | None, settings: Settings) -> History | None:
    """Return the history stored in `memory`, if any. Its settings must equal `settings`."""
    if memory is None or (isinstance(memory, dict) and not memory):
        return None
    if not isinstance(memory, dict) or not isinstance(memory.get(HISTORY_KEY), History):
        raise InputError(
            f"memory must be an empty dictionary, or one from an earlier call, got {memory!r:.60}"
        )
    history = memory[HISTORY_KEY]
    for name, stored, requested in zip(Settings._fields, history.settings, settings):
        if stored != requested:
            raise InputError(
                f"memory was created with {name}={stored}, got {name}={requested}: "
                "pass a new dictionary as memory"
            )
    return history
