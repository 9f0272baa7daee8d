"""The default sampler matches a reference loop on generated stateful environments."""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from hypothesis import given, settings
from hypothesis import strategies as st
from rollout_helpers import (
    KEY,
    assert_batch_has_fields,
    make_request,
    open_sampler,
    open_task,
    run_reference_loop,
)

ENV_OPTIONS = st.fixed_dictionaries(
    {
        "state_scope": st.sampled_from(["instance", "class"]),
        "activation_step": st.integers(0, 600),  # The state has no effect before `activation_step`.
        "uses_seed": st.booleans(),
        "action_type": st.sampled_from(["continuous", "discrete", "masked"]),
        "max_length": st.integers(1, 90),
        "time_limit": st.none() | st.integers(1, 70),
    }
)


def make_stateful_factory(
    state_scope, activation_step, uses_seed, action_type, max_length, time_limit
):
    """Each observation, reward, mask and episode length depends on all earlier episodes."""

    def create_state():
        return SimpleNamespace(step_count=0, action_sum=0.0, rng=np.random.default_rng(0))

    class Stateful(gym.Env):
        observation_space = Box(-np.inf, np.inf, (2,), np.float64)
        action_space = Box(-2, 3, (2,)) if action_type == "continuous" else Discrete(3, start=-1)
        shared_state = create_state()

        def __init__(self):
            self.state = self.shared_state if state_scope == "class" else create_state()

        def get_history_term(self):
            return np.sin(self.state.action_sum) * (self.state.step_count >= activation_step)

        def sample_observation(self):
            obs = np.array([self.state.rng.normal(), self.get_history_term()])
            mask = np.arange(3) != int(10 * obs.sum()) % 3
            return obs, {"action_mask": mask} if action_type == "masked" else {}

        def reset(self, *, seed=None, options=None):
            if uses_seed:
                self.state.rng = np.random.default_rng(seed)
            offset = self.state.rng.integers(max_length) + int(50 * self.get_history_term())
            self.remaining_steps = 1 + offset % max_length
            return self.sample_observation()

        def step(self, action):
            self.state.step_count += 1
            self.state.action_sum += float(np.sum(action))
            self.remaining_steps -= 1
            obs, info = self.sample_observation()
            return obs, obs.sum() + np.sum(action), self.remaining_steps == 0, False, info

    return lambda: gym.wrappers.TimeLimit(Stateful(), time_limit) if time_limit else Stateful()


@pytest.mark.slow
@settings(max_examples=max(40, settings().max_examples))
@given(
    options=ENV_OPTIONS,
    horizon=st.none() | st.integers(1, 80),
    workers=st.integers(1, 4),
    episode_counts=st.lists(st.integers(1, 6), min_size=1, max_size=3),
    group_size=st.integers(1, 4),
    seed=st.integers(0, 2**32),
)
def test_default_sampler_matches_reference_loop(
    options, horizon, workers, episode_counts, group_size, seed
):
    # Both instances run the API check first, so they start from the same state.
    with (
        open_sampler(make_stateful_factory(**options), None, horizon, workers) as sampler,
        open_task(make_stateful_factory(**options), None, horizon) as (_, (env,)),
    ):
        for iteration, episode_count in enumerate(episode_counts):
            key = KEY._replace(seed=seed, iteration=iteration)
            request = make_request(sampler.task, episode_count, key)._replace(group_size=group_size)
            time_limit = horizon or options["time_limit"]
            expected = run_reference_loop(
                env.unwrapped, request.actor, key, episode_count, time_limit, group_size
            )
            assert_batch_has_fields(sampler.sample_batch(request).batch, expected)
