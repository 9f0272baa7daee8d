"""The rollout loop: complete episodes, run concurrently on independent random streams."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

import numpy as np

from kfold_np.core.batch import Batch
from kfold_np.core.normalizer import compute_trajectory_moments
from kfold_np.envs.backend import Backend, EpisodeInfo
from kfold_np.envs.checks import MAX_EPISODE_STEPS, make_episode_limit_error
from kfold_np.envs.factory import report_env_errors
from kfold_np.envs.mujoco.runtime import disable_mujoco_timers
from kfold_np.errors import RunError
from kfold_np.numerics import Array
from kfold_np.sampling.actor import Actor
from kfold_np.sampling.random_streams import RandomKey

NOISE_CHUNK_STEPS = 64


class RolloutRequest(NamedTuple):
    """Episode i uses action noise from `key.make_rng(i)`, and its group's environment seed."""

    actor: Actor
    key: RandomKey
    episode_indices: range
    deterministic: bool = False
    group_size: int = 1  # Episodes gm to gm + m − 1 share an environment seed, for m = group_size.


class RolloutResult(NamedTuple):
    batch: Batch
    obs_moments: tuple[Array, ...]  # `compute_trajectory_moments` of the raw observations.
    infos: list[EpisodeInfo]


class ActiveEpisode(NamedTuple):
    episode_index: int
    rng: np.random.Generator
    last_pass: int  # The index of the loop iteration at which the episode is truncated.


@dataclass
class RolloutBuffer:
    """Rollout data in collection order, before it is grouped by episode."""

    # Per loop iteration: the observations, actions, masks and rewards of the active episodes.
    passes: list[tuple[Array, Array, Array | None, list[float]]] = field(default_factory=list)
    episode_indices: list[int] = field(default_factory=list)  # One entry per step.
    # By episode index: the last observation, whether it terminated, and its info.
    endings: dict[int, tuple[Array, bool, EpisodeInfo]] = field(default_factory=dict)


@report_env_errors()
@disable_mujoco_timers()
def collect_rollouts(
    backend: Backend, request: RolloutRequest, truncation_step: int | None
) -> RolloutResult:
    """Run each requested episode to its end. The result has raw observations.

    When a slot's episode ends, the slot starts the next one, so one slot is a standard Gymnasium
    loop. Row j of `slots`, `active`, `obs` and each `noise[i]` belongs to the j-th active episode.
    The loop computes only the next action's inputs. `_assemble_batch` computes the other fields.
    """
    actor, key, episode_indices, deterministic, group_size = request
    spaces, slot_count = actor.spaces, backend.allocate_slots(len(episode_indices))
    pending, slots, pass_count = iter(episode_indices), list(range(slot_count)), 0
    obs = np.empty((slot_count, spaces.obs_size))
    noise = np.zeros((NOISE_CHUNK_STEPS, slot_count, spaces.output_size), actor.theta.dtype)
    buffer = RolloutBuffer()

    def start_episode(row: int, episode_index: int) -> ActiveEpisode:
        rng = key.make_rng(episode_index)
        seed = rng.integers(2**31)
        if position_in_group := episode_index % group_size:
            seed = key.make_rng(episode_index - position_in_group).integers(2**31)
        obs[row] = backend.reset(slots[row], seed=int(seed))
        if not np.isfinite(obs[row]).all():
            raise _make_non_finite_error("observation", key, episode_index)
        return ActiveEpisode(
            episode_index, rng, pass_count + (truncation_step or MAX_EPISODE_STEPS)
        )

    def fill_noise(row: int) -> None:
        # A generator's sequence is independent of how its draws are split into chunks.
        remaining = NOISE_CHUNK_STEPS - pass_count % NOISE_CHUNK_STEPS
        noise[-remaining:, row] = actor.policy.sample_noise(actor.theta, active[row].rng, remaining)

    active = [start_episode(row, next(pending)) for row in range(slot_count)]
    select_actions = actor.tile_rows(slot_count).select_actions
    reads_masks = actor.uses_action_masks and spaces.category_counts is not None
    while active:
        offset = pass_count % NOISE_CHUNK_STEPS
        if offset == 0 and not deterministic:
            for row in range(len(active)):
                fill_noise(row)
        max_pass_count = min(episode.last_pass for episode in active) - pass_count
        # Run until an episode ends, reaches its time limit or exhausts the chunk of noise.
        for pass_noise in noise[offset : offset + max_pass_count]:
            masks = backend.get_action_masks(slots) if reads_masks else None
            actions = select_actions(obs, pass_noise, masks)
            next_obs, rewards, endings = backend.step(slots, spaces.to_env_actions(actions))
            buffer.passes.append((obs, actions, masks, rewards))
            obs = next_obs
            if endings:
                break
        active_indices = [episode.episode_index for episode in active]
        buffer.episode_indices += active_indices * (len(buffer.passes) - pass_count)
        pass_count = len(buffer.passes)

        finished_rows = []
        for row, episode in enumerate(active):
            if row not in endings and pass_count < episode.last_pass:
                continue
            if row not in endings and truncation_step is None:
                raise make_episode_limit_error()
            info = backend.get_episode_info(slots[row])
            buffer.endings[episode.episode_index] = obs[row].copy(), endings.get(row, False), info
            if (episode_index := next(pending, None)) is None:
                finished_rows.append(row)
            else:
                active[row] = start_episode(row, episode_index)
                if not deterministic and pass_count % NOISE_CHUNK_STEPS:
                    fill_noise(row)
        if finished_rows:
            rows = [row for row in range(len(active)) if row not in finished_rows]
            slots, active = [slots[row] for row in rows], [active[row] for row in rows]
            obs, noise = obs.take(rows, axis=0), noise.take(rows, axis=1)
            select_actions = actor.tile_rows(len(rows)).select_actions
    return _assemble_batch(buffer, backend, request)


def concatenate_masks(masks: Sequence[Array | None], row_counts: Iterable[int]) -> Array | None:
    """Concatenate masks (rows, logits), where None allows every action in its rows."""
    width = next((mask.shape[1] for mask in masks if mask is not None), None)
    if width is None:
        return None
    pairs = zip(masks, row_counts)
    return np.concatenate(
        [np.ones((n, width), bool) if mask is None else mask for mask, n in pairs]
    )


@np.errstate(invalid="ignore")  # ∞ − ∞ is reported as a non-finite value below.
def _assemble_batch(
    buffer: RolloutBuffer, backend: Backend, request: RolloutRequest
) -> RolloutResult:
    """Reorder the buffer by episode."""
    indices = request.episode_indices
    positions = np.array(buffer.episode_indices) - indices.start
    order, lengths = positions.argsort(kind="stable"), np.bincount(positions)
    obs_rows, action_rows, mask_rows, reward_rows = zip(*buffer.passes)
    obs, actions = (np.concatenate(x).take(order, axis=0) for x in (obs_rows, action_rows))
    masks = concatenate_masks(mask_rows, map(len, obs_rows))
    rewards = np.fromiter(chain.from_iterable(reward_rows), float)[order]
    rewards -= backend.compute_deferred_costs(actions)
    last_obs, terminated, infos = zip(*(buffer.endings[i] for i in indices))
    batch = Batch(
        obs,
        actions,
        rewards,
        lengths,
        np.array(last_obs),
        np.array(terminated),
        None if masks is None else masks[order],
        np.array(indices) // request.group_size if request.group_size > 1 else None,
    )
    # A non-finite observation ends its episode, so only the last observations need a check.
    for name, sums in (
        ("observation", np.abs(batch.last_obs).sum(1)),
        ("reward", batch.total_rewards()),
    ):
        if not np.isfinite(sums).all():
            raise _make_non_finite_error(name, request.key, indices[np.isfinite(sums).argmin()])
    return RolloutResult(batch, compute_trajectory_moments(obs, lengths), list(infos))


def _make_non_finite_error(name: str, key: RandomKey, episode_index: int) -> RunError:
    return RunError(f"non-finite {name} in iteration {key.iteration}, episode {episode_index}")
