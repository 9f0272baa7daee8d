"""Gymnasium's locomotion tasks as data. Every constant is read from the environment instance."""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kfold_np.numerics import Array

UNBOUNDED = (-math.inf, math.inf)
type Range = tuple[float, float]


class ObservationPart(NamedTuple):
    """The rows of an MjData field starting at index `first_row`, clipped to `clip_range`."""

    field: str
    first_row: int = 0
    clip_range: Range = UNBOUNDED


class ContactCost(NamedTuple):
    """cost = clip(weight · Σ clip(force, force_range)², cost_range)."""

    weight: float
    force_range: Range = UNBOUNDED
    cost_range: Range = UNBOUNDED


class LocomotionSpec(NamedTuple):
    observation_parts: list[ObservationPart]
    healthy_qpos_ranges: dict[int, Range]  # Open intervals, by index of qpos.
    # Maps an MjData to a getter of the x position.
    make_x_reader: Callable[[Any], Callable[[], float]]
    healthy_state_range: Range = UNBOUNDED  # An open interval for all of qpos[2:] and qvel.
    contact_cost: ContactCost | None = None
    has_ctrl_based_cost: bool = False  # The control cost reads data.ctrl (float64), not the action.


def get_locomotion_version(env: Any) -> tuple[str, int] | None:
    """Return the `SPEC_BUILDERS` key and version of the unwrapped `env`, or None if unsupported."""
    match = re.fullmatch(r"gymnasium\.envs\.mujoco\.(\w+)_v([45])", type(env).__module__)
    return (match[1], int(match[2])) if match and match[1] in SPEC_BUILDERS else None


def _parse_clip_range(bounds: Any) -> Range:
    """Parse `bounds` with the semantics of np.clip, in which None means unbounded."""
    low, high = bounds
    return -math.inf if low is None else low, math.inf if high is None else high


def _make_element_reader(array: Array) -> Callable[[], float]:
    """Return a getter of array[0]. Indexing a memoryview is faster than indexing an array."""
    return partial(memoryview(array).__getitem__, 0)


def _make_root_x_reader(data: Any) -> Callable[[], float]:
    return _make_element_reader(data.qpos)


def _get_joint_parts(
    env: Any, root_position_count: int, velocity_range: Range = UNBOUNDED
) -> list[ObservationPart]:
    first_row = root_position_count if env._exclude_current_positions_from_observation else 0
    return [ObservationPart("qpos", first_row), ObservationPart("qvel", 0, velocity_range)]


def _build_planar_walker_spec(env: Any, version: int) -> LocomotionSpec:
    qpos_ranges = {1: env._healthy_z_range, 2: env._healthy_angle_range}
    low, high = getattr(env, "_healthy_state_range", UNBOUNDED)
    parts = _get_joint_parts(env, 1, velocity_range=(-10, 10))
    return LocomotionSpec(parts, qpos_ranges, _make_root_x_reader, (low, high))


def _build_cheetah_spec(env: Any, version: int) -> LocomotionSpec:
    return LocomotionSpec(_get_joint_parts(env, 1), {}, _make_root_x_reader)


def _build_swimmer_spec(env: Any, version: int) -> LocomotionSpec:
    return LocomotionSpec(_get_joint_parts(env, 2), {}, _make_root_x_reader)


def _build_ant_spec(env: Any, version: int) -> LocomotionSpec:
    parts, force_range = _get_joint_parts(env, 2), _parse_clip_range(env._contact_force_range)
    if version == 5 and env._include_cfrc_ext_in_observation:
        parts.append(ObservationPart("cfrc_ext", 1, force_range))
    if version == 4 and env._use_contact_forces:
        parts.append(ObservationPart("cfrc_ext", 0, force_range))
    has_contact_cost = version == 5 or env._use_contact_forces
    contact_cost = ContactCost(env._contact_cost_weight, force_range) if has_contact_cost else None
    torso = getattr(env, "_main_body", "torso")
    return LocomotionSpec(
        parts,
        # Ant's interval is closed.
        {2: tuple(np.nextafter(env._healthy_z_range, UNBOUNDED).tolist())},
        lambda data: _make_element_reader(data.body(torso).xpos),
        contact_cost=contact_cost,
    )


def _build_humanoid_spec(env: Any, version: int) -> LocomotionSpec:
    parts = _get_joint_parts(env, 2)
    for field, first_row in {"cinert": 1, "cvel": 1, "qfrc_actuator": 6, "cfrc_ext": 1}.items():
        if version == 4:
            parts.append(ObservationPart(field))
        elif getattr(env, f"_include_{field}_in_observation") is True:
            parts.append(ObservationPart(field, first_row))

    def make_mass_center_reader(data: Any) -> Callable[[], float]:
        masses, total_mass, centers = env.model.body_mass, env.model.body_mass.sum(), data.xipos
        return lambda: np.einsum("b,bj->j", masses, centers)[0] / total_mass

    spec = LocomotionSpec(
        parts, {2: env._healthy_z_range}, make_mass_center_reader, has_ctrl_based_cost=True
    )
    if version == 4:
        return spec
    cost_range = _parse_clip_range(env._contact_cost_range)
    return spec._replace(contact_cost=ContactCost(env._contact_cost_weight, UNBOUNDED, cost_range))


# Keyed by the module name of Gymnasium's class, without the version suffix.
SPEC_BUILDERS = {
    "hopper": _build_planar_walker_spec,
    "walker2d": _build_planar_walker_spec,
    "half_cheetah": _build_cheetah_spec,
    "swimmer": _build_swimmer_spec,
    "ant": _build_ant_spec,
    "humanoid": _build_humanoid_spec,
}
