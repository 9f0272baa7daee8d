"""The batched backend: Gymnasium's MuJoCo calls for the locomotion tasks, with less overhead."""

from typing import Any

import mujoco
import numpy as np

from kfold_np.envs.backend import EpisodeInfo, StepResult
from kfold_np.envs.mujoco.locomotion_specs import (
    SPEC_BUILDERS,
    UNBOUNDED,
    ContactCost,
    LocomotionSpec,
    get_locomotion_version,
)
from kfold_np.envs.mujoco.model_optimization import optimize_model
from kfold_np.envs.mujoco.runtime import has_diverged
from kfold_np.envs.spaces import Spaces
from kfold_np.numerics import Array


class Simulation:
    """An MjData with views of its fields. A memoryview is faster to index than an array."""

    def __init__(self, model: Any, spec: LocomotionSpec) -> None:
        self.data = data = mujoco.MjData(model)
        self.ctrl, self.forces = data.ctrl, data.cfrc_ext.ravel()
        self.observation_views = [
            getattr(data, part.field)[part.first_row :].ravel() for part in spec.observation_parts
        ]
        self.qpos: Any = memoryview(data.qpos)
        self.qvel: Any = memoryview(data.qvel)
        self.read_x, self.x = spec.make_x_reader(data), 0.0


class MujocoBackend:
    """A `Backend` that uses the model and the `reset` of one unwrapped instance for all slots."""

    def __init__(self, env: Any, spaces: Spaces, capacity: int) -> None:
        self.env, self.spaces, self.capacity = env, spaces, capacity
        name_and_version = get_locomotion_version(env)
        assert name_and_version is not None
        name, version = name_and_version
        env.model = optimize_model(env)
        self.spec = spec = SPEC_BUILDERS[name](env, version)
        self.simulations = [Simulation(env.model, spec)]
        parts = spec.observation_parts
        self.needs_forces = spec.contact_cost is not None or parts[-1].field == "cfrc_ext"
        self.forward_reward_weight = getattr(env, "_forward_reward_weight", 1.0)
        self.terminates_when_unhealthy = getattr(env, "_terminate_when_unhealthy", False)
        self.healthy_reward = getattr(env, "_healthy_reward", 0.0)
        # In version 4, the terminal step also includes the healthy reward.
        rewards_last_step = version == 4 and self.terminates_when_unhealthy
        self.unhealthy_reward = self.healthy_reward if rewards_last_step else 0.0
        self.clips_observations = any(part.clip_range != UNBOUNDED for part in parts)
        sizes = [len(view) for view in self.simulations[0].observation_views]
        self.low, self.high = np.repeat([part.clip_range for part in parts], sizes, axis=0).T.copy()
        self.dt = env.dt

    def allocate_slots(self, requested_count: int) -> int:
        slot_count = min(requested_count, self.capacity)
        while len(self.simulations) < slot_count:
            self.simulations.append(Simulation(self.env.model, self.spec))
        return slot_count

    def reset(self, slot: int, seed: int) -> Array:
        simulation = self.simulations[slot]
        self.env.data = simulation.data
        obs, _ = self.env.reset(seed=seed)
        simulation.x = simulation.read_x()
        return obs

    def step(self, slots: list[int], actions: Array) -> StepResult:
        model, frame_skip = self.env.model, self.env.frame_skip
        contact_cost, has_ctrl_based_cost = self.spec.contact_cost, self.spec.has_ctrl_based_cost
        views, rewards, endings = [], [], {}
        for row, slot in enumerate(slots):
            simulation = self.simulations[slot]
            simulation.ctrl[:] = actions[row]
            mujoco.mj_step(model, simulation.data, frame_skip)
            previous_x, simulation.x = simulation.x, simulation.read_x()
            reward = self.forward_reward_weight * ((simulation.x - previous_x) / self.dt)
            if self._is_healthy(simulation):
                reward += self.healthy_reward
            else:
                reward += self.unhealthy_reward
                if self.terminates_when_unhealthy:
                    endings[row] = True
            if self.needs_forces:
                mujoco.mj_rnePostConstraint(model, simulation.data)
            if contact_cost:
                reward -= _compute_contact_cost(simulation.forces, contact_cost)
            if has_ctrl_based_cost and not simulation.ctrl.any():
                # A divergence has zeroed data.ctrl, so cancel this step's deferred cost.
                reward += self._compute_control_costs(actions[row : row + 1])[0]
            rewards.append(reward)
            views += simulation.observation_views
        obs = np.concatenate(views).reshape(len(slots), -1)
        return obs.clip(self.low, self.high) if self.clips_observations else obs, rewards, endings

    def _is_healthy(self, simulation: Simulation) -> bool:
        for index, (low, high) in self.spec.healthy_qpos_ranges.items():
            if not low < simulation.qpos[index] < high:
                return False
        if self.spec.healthy_state_range == UNBOUNDED:
            return True
        low, high = self.spec.healthy_state_range
        state = sorted([*simulation.qpos[2:], *simulation.qvel])
        return low < state[0] and state[-1] < high

    def get_action_masks(self, slots: list[int]) -> None:
        return None

    def get_episode_info(self, slot: int) -> EpisodeInfo:
        return EpisodeInfo(has_diverged(self.simulations[slot].data))

    def compute_deferred_costs(self, actions: Array) -> Array:
        return self._compute_control_costs(self.spaces.to_env_actions(actions))

    def _compute_control_costs(self, ctrl: Array) -> Array:
        """Return weight · Σ ctrl², (n,), for ctrl (n, actuators)."""
        if self.spec.has_ctrl_based_cost:
            ctrl = ctrl.astype(float)
        return self.env._ctrl_cost_weight * np.square(ctrl).sum(1)


def _compute_contact_cost(forces: Array, cost: ContactCost) -> float:
    weight, force_range, (low, high) = cost
    if force_range != UNBOUNDED:
        forces = forces.clip(*force_range)
    return min(max(weight * forces.dot(forces), low), high)
