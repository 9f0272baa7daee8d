"""A policy with its parameters and frozen observation statistics."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from kfold_np.core.batch import Batch
from kfold_np.core.categorical import CategoricalPolicy
from kfold_np.core.gaussian import GaussianPolicy
from kfold_np.core.normalizer import Normalizer
from kfold_np.core.policy import Policy
from kfold_np.envs.action_masks import parse_action_mask, read_mask_key
from kfold_np.envs.spaces import Spaces
from kfold_np.errors import InputError
from kfold_np.numerics import Array
from kfold_np.numerics.mlp import MLP, Layer, compute_activations, merge_linear_layers


def build_policy(spaces: Spaces, net: MLP, initial_log_std: float = 0.0) -> Policy:
    if spaces.category_counts is None:
        return GaussianPolicy(net, initial_log_std)
    return CategoricalPolicy(net, spaces.category_counts)


@dataclass(frozen=True)
class Actor:
    policy: Policy
    theta: Array
    normalizer: Normalizer
    spaces: Spaces
    uses_action_masks: bool = True
    row_count: int = 1  # The number of rows to which each bias vector is tiled.

    @cached_property
    def layers(self) -> list[Layer]:
        layers = merge_linear_layers(self.policy.net.split_layers(self.theta))
        return [layer._replace(c=layer.c[None].repeat(self.row_count, 0)) for layer in layers]

    def tile_rows(self, row_count: int) -> Actor:
        """Return this actor for exactly `row_count` rows. Broadcasting is slow on small arrays."""
        mean, var = (
            x[None].repeat(row_count, 0) for x in (self.normalizer.mean, self.normalizer.var)
        )
        return replace(
            self, normalizer=replace(self.normalizer, mean=mean, var=var), row_count=row_count
        )

    def normalize_observations(self, obs: Array) -> Array:
        return self.normalizer(obs).astype(self.theta.dtype)

    def normalize_batch(self, batch: Batch) -> Batch:
        obs, last_obs = map(self.normalize_observations, (batch.obs, batch.last_obs))
        return replace(batch, obs=obs, last_obs=last_obs)

    def select_actions(self, obs: Array, noise: Array, masks: Array | None) -> Array:
        """Return unclipped actions for flat raw `obs` (m, d), and `noise` and `masks` (m, outputs).

        Each row is multiplied separately. The rounding of a single matrix product would depend on
        m, and therefore on the number of instances and workers.
        """
        # For one row, `dot` gives the same bits as `vecmat`, with less overhead.
        multiply = np.ndarray.dot if len(obs) == 1 else np.vecmat
        y = compute_activations(self.layers, self.normalize_observations(obs), multiply)[-1]
        return self.policy.select_actions(y, noise, masks)

    def __call__(
        self, obs: Any, rng: np.random.Generator | None = None, action_mask: Any = None
    ) -> Any:
        """Return the action for `env.step`: the distribution's mode, or a sample if `rng` is given.

        `action_mask` marks the valid actions. By default it is the key `action_mask` of a Dict
        observation. Box observations, and their masks, may be stacked along a first axis.
        """
        spaces = self.spaces
        is_stacked = (
            spaces.has_box_observations
            and np.ndim(obs) > 0
            and np.shape(obs)[1:] == spaces.observation.shape
        )
        flat = np.array(obs if is_stacked else spaces.flatten_observation(obs), float)
        flat = flat.reshape(-1, spaces.obs_size)
        if rng is None:
            noise = np.zeros((len(flat), spaces.output_size), self.theta.dtype)
        else:
            noise = self.policy.sample_noise(self.theta, rng, len(flat))
        masks, counts = None, spaces.category_counts
        if action_mask is None and self.uses_action_masks and counts is not None:
            action_mask = read_mask_key(obs)
        if action_mask is not None:
            rows = action_mask if is_stacked else [action_mask]
            if counts is None:
                raise InputError(f"action_mask requires discrete actions, got {spaces.action}")
            if len(rows) != len(flat):
                raise InputError(f"expected {len(flat)} rows in action_mask, got {len(rows)}")
            masks = np.array([parse_action_mask(row, counts) for row in rows])
        actions = spaces.to_env_actions(self.select_actions(flat, noise, masks))
        return actions if is_stacked else spaces.get_action(actions, 0)
