"""The actor selects the actions of the policy that the update differentiates."""

import numpy as np
from gymnasium.spaces import Box
from helpers import rngs
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from kfold_np.core.gaussian import GaussianPolicy
from kfold_np.core.normalizer import Normalizer
from kfold_np.envs.spaces import Spaces
from kfold_np.numerics.mlp import MLP
from kfold_np.sampling.actor import Actor

layer_sizes = st.lists(st.sampled_from([1, 2, 3, 17, 50, 105]), min_size=2, max_size=5).map(tuple)
dtypes = st.sampled_from([np.float32, np.float64])
ROW_COUNT = 7


def make_actor_with_inputs(sizes, dtype, rng):
    d, m = sizes[0], sizes[-1]
    policy = GaussianPolicy(MLP(sizes, tanh_layer_count=min(2, len(sizes) - 2)))
    theta = 0.2 * rng.normal(size=policy.net.parameter_count + m).astype(dtype)
    normalizer = Normalizer(1, rng.normal(size=d), rng.uniform(0.01, 2, d))
    actor = Actor(policy, theta, normalizer, Spaces(Box(-1, 1, (d,)), Box(-1, 1, (m,))))
    return actor, 3 * rng.normal(size=(ROW_COUNT, d)), policy.sample_noise(theta, rng, ROW_COUNT)


@given(layer_sizes, rngs)
def test_selected_action_is_the_policy_mean_plus_noise(sizes, rng):
    actor, obs, noise = make_actor_with_inputs(sizes, np.float64, rng)
    expected = actor.policy(actor.theta, actor.normalizer(obs)).mu + noise
    assert_allclose(actor.select_actions(obs, noise, None), expected, atol=1e-11)


@given(layer_sizes, dtypes, rngs)
def test_selected_action_is_bit_identical_at_any_row_count(sizes, dtype, rng):
    actor, obs, noise = make_actor_with_inputs(sizes, dtype, rng)
    rows = [actor.select_actions(obs[[i]], noise[[i]], None) for i in range(ROW_COUNT)]
    actions = actor.tile_rows(ROW_COUNT).select_actions(obs, noise, None)
    assert_array_equal(actions, np.concatenate(rows))
