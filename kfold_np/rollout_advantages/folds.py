"""The assignment of a buffer's episodes to groups with a shared seed, and to folds."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from kfold_np.errors import InputError
from kfold_np.numerics import Array
from kfold_np.rollout_advantages.buffer import BufferLayout
from kfold_np.rollout_advantages.history import History
from kfold_np.rollout_advantages.validation import parse_array


class Partition(NamedTuple):
    folds: Array  # (N,): each episode's fold.
    groups: Array | None  # (N,): each episode's group, as in `Batch.groups`.


def partition_episodes(
    layout: BufferLayout, history: History, groups: ArrayLike | None
) -> Partition:
    """Assign folds in round-robin order, group by group, so each group is spread evenly over them.

    An episode from an earlier buffer keeps its fold. If possible, a column is in one fold, since
    the lengths of its earlier episodes determine the step at which the buffer truncates the last.
    """
    K, columns, start_steps = (
        history.settings.K,
        layout.env_indices,
        history.get_start_steps(layout),
    )
    labels, is_per_column = _parse_labels(layout, groups, K)
    # `cross_fit` aligns a group's episodes by their steps in this buffer, so they must start at the
    # same time step. With a label per column, the j-th episodes of the columns form a group.
    positions = layout.episode_indices * is_per_column
    keys = np.column_stack([labels, start_steps, positions])
    group_indices = None if groups is None else np.unique(keys, axis=0, return_inverse=True)[1]

    is_continued, last_folds = start_steps > 0, history.last_folds[columns]
    is_first = layout.episode_indices == 0
    if is_per_column and is_first.sum() >= K:
        ranks = _compute_ranks(labels[is_first])[is_first.cumsum() - 1]
    else:
        ranks = np.arange(len(columns)) if group_indices is None else _compute_ranks(group_indices)
        # Continue the previous call's round robin. Otherwise, with one episode per call, every
        # episode would be in fold 0, whose baseline would never be fitted.
        ranks += last_folds[0] if is_continued[0] else last_folds[0] + 1
    return Partition(np.where(is_continued, last_folds, ranks % K), group_indices)


def _parse_labels(layout: BufferLayout, groups: ArrayLike | None, K: int) -> tuple[Array, bool]:
    """Return each episode's group label (N,), numbered from 0, and whether it is per column."""
    if groups is None:
        return layout.env_indices, True
    if K == 1:
        raise InputError("groups requires K >= 2, got K=1")
    labels = parse_array("groups", groups)
    if labels.dtype.kind == "f":  # Rounding could merge distinct seeds.
        raise InputError(f"groups must contain integers, got dtype {labels.dtype}")
    if labels.shape not in (layout.shape, layout.shape[1:] or layout.shape):
        raise InputError(
            "expected groups to have a label for each step, or for each environment column, of "
            f"rewards.shape == {layout.shape}, got groups.shape == {labels.shape}"
        )
    step_labels = layout.gather_steps(np.broadcast_to(labels, layout.shape))
    episode_labels = step_labels[layout.last_steps]
    if (changed := step_labels[step_labels != episode_labels.repeat(layout.lengths)]).size:
        raise InputError(
            f"groups must be constant within an episode, but changes after label {changed[0]}"
        )
    return np.unique(episode_labels, return_inverse=True)[1], labels.shape != layout.shape


def _compute_ranks(labels: Array) -> Array:
    """Return each element's index after a stable sort of `labels`."""
    return labels.argsort(kind="stable").argsort()
