"""Observation and action spaces: conversion, storage in a checkpoint, and comparison."""

from enum import Enum
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Tuple
from helpers import train_small_run
from numpy.testing import assert_allclose, assert_array_equal
from toy_envs import Toy

from kfold_np import InputError, evaluate, load
from kfold_np.envs.spaces import Spaces

pytestmark = pytest.mark.usefixtures("no_figures")
Color = Enum("Color", "RED")
FLOAT32_MAX = np.finfo(np.float32).max
FLOAT_TYPES = [np.float16, np.float32, np.float64, np.longdouble]
SIGNED_TYPES = [np.int8, np.int16, np.int32, np.int64]
UNSIGNED_TYPES = [np.uint8, np.uint16, np.uint32, np.uint64]
ACTION_SPACES = [
    Discrete(3, start=-1),
    Discrete(1),
    MultiDiscrete([[2, 3], [1, 4]], np.int32, start=[[0, -1], [5, 0]]),
    MultiBinary([2, 3]),
    MultiBinary(1),
    Box(-1, 1, (2, 3)),
    Box(-1, 1, ()),
    Box(0.1, 0.3, (2,), np.float64),
    Box(np.float32([0, -np.inf, 2]), np.float32([np.inf, 5, 2])),
]
OBSERVATION_SPACES = [
    Discrete(4, start=2),
    Box(0, 255, (3, 2, 2), np.uint8),
    Box(-1, 1, ()),
    MultiDiscrete([2, 3], start=[1, -1]),
    MultiBinary([2, 2]),
    spaces.Text(3, charset="cab"),
    spaces.OneOf([Discrete(2), Box(-1, 1, (2,))]),
    Dict([("z", Tuple([Discrete(2), Box(-1, 1, (2,))])), ("a", Discrete(3))]),
    Dict({7: Discrete(2), (1, 2): Dict({Color.RED: Box(-1, 1, (2,))})}),
]
BOXES = [
    Box(0, 1, (2,), bool),
    *(Box(1, 7, (2,), dtype) for dtype in FLOAT_TYPES + SIGNED_TYPES + UNSIGNED_TYPES),
    *(Box(-np.inf, np.inf, (2,), dtype) for dtype in FLOAT_TYPES + SIGNED_TYPES),
    *(Box(-2, np.inf, (2,), dtype) for dtype in FLOAT_TYPES + SIGNED_TYPES),
    *(Box(np.iinfo(x).min, np.iinfo(x).max, (2,), x) for x in SIGNED_TYPES + UNSIGNED_TYPES),
    *(Box(np.finfo(x).min, np.finfo(x).max, (2,), x) for x in FLOAT_TYPES[:3]),
]


def train_on_spaces(**toy_options):
    return train_small_run(partial(Toy, **toy_options), batch_size=20, iterations=1)


@pytest.mark.parametrize("space", ACTION_SPACES, ids=str)
@pytest.mark.slow
def test_stored_policy_returns_actions_in_action_space(space):
    policy = load(train_on_spaces(action=space).path).policy
    assert space.contains(policy(np.zeros(2), np.random.default_rng(0)))


@pytest.mark.parametrize("space", OBSERVATION_SPACES, ids=str)
@pytest.mark.slow
def test_stored_policy_flattens_observation_as_gymnasium_does(space):
    policy = load(train_on_spaces(observation=space).path).policy
    obs = space.sample()
    assert_array_equal(policy.spaces.flatten_observation(obs), spaces.flatten(space, obs))
    assert policy(obs).shape == (1,)


@pytest.mark.parametrize("box", BOXES, ids=str)
@pytest.mark.slow
def test_checkpoint_preserves_action_bounds(box):
    class ZeroReward(Toy):
        def compute_reward(self, action):
            return 0.0

    run = train_small_run(partial(ZeroReward, action=box), batch_size=20, iterations=1)
    samples = np.array([[-300, -1.2], [-0.4, 0.1], [0.7, 300]], np.float32)
    actions = load(run.path).policy.spaces.to_env_actions(samples)
    assert_array_equal(actions, Spaces(Discrete(2), box).to_env_actions(samples), strict=True)
    assert all(map(box.contains, actions))


def test_only_finite_bounds_are_rescaled():
    box = Box(np.float32([2, 0, -FLOAT32_MAX]), np.float32([6, np.inf, FLOAT32_MAX]))
    samples = np.array([[-1, -1, -1], [0.5, 0.5, 0.5], [3, 3, 3]])
    expected = [[2, 0, -1], [5, 0.5, 0.5], [6, 3, 3]]
    assert_allclose(Spaces(Discrete(2), box).to_env_actions(samples), expected)


@pytest.mark.parametrize(
    "box",
    [
        *(Box(-np.inf, np.inf, (3,), dtype) for dtype in SIGNED_TYPES),
        *(Box(np.iinfo(x).min, np.iinfo(x).max, (3,), x) for x in (np.int32, np.int64)),
    ],
    ids=str,
)
def test_unbounded_integer_action_is_only_rounded(box):
    actions = Spaces(Discrete(2), box).to_env_actions(np.array([[0.1, 2.7, -4.2]]))
    assert actions.tolist() == [[0, 3, -4]]


@pytest.mark.parametrize(
    ("toy_options", "message"),
    [
        ({"action": Tuple([Discrete(2)])}, "Tuple.*TransformAction"),
        ({"action": Box(0, 0, (2,))}, r"low == high in the dimensions \[0, 1\]"),
        ({"observation": Sequence(Discrete(2))}, "Sequence.*TransformObservation"),
        ({"observation": Dict(x=Discrete(2), mission=spaces.Space())}, r"observation\['mission'\]"),
        ({"observation": Dict(x=Tuple([Discrete(2), Sequence(Discrete(2))]))}, r"\['x'\]\[1\]"),
        ({"observation": (2,)}, r"observation_space.* is \(2,\), expected a gymnasium.Space"),
    ],
)
def test_unsupported_space_is_rejected_with_cause(toy_options, message):
    with pytest.raises(InputError, match=message):
        train_on_spaces(**toy_options)


@pytest.mark.parametrize(
    ("role", "trained", "evaluated", "message"),
    [
        ("observation", Box(0, 1, (2,)), Box(0, 1, (3,)), r"shape is \(3,\).*with \(2,\)"),
        ("observation", Discrete(2), Box(0, 1, (2,)), r"is Box.*with Discrete\(2\)"),
        ("observation", Dict(a=Discrete(2)), Dict(b=Discrete(2)), r"is \['b'\].*with \['a'\]"),
        (
            "observation",
            Dict(a=Box(0, 1, (2,)), b=Tuple([Discrete(2)])),
            Dict(a=Box(0, 9, (2,)), b=Tuple([Discrete(3)])),
            r"\['b'\]\[0\] is Discrete\(3\).*with Discrete\(2\)",
        ),
        ("action", Discrete(2), Discrete(2, start=1), r"start=1\).*with Discrete\(2\)"),
        ("action", Box(0, 1, (2,)), Box(0, 1, (2,), np.float64), "float64.*with .*float32"),
        (
            "action",
            Box(0, 1, (200,)),
            Box(0, np.float32([1] * 199 + [2])),
            r"high\[199\] is 2.0.*with 1.0",
        ),
    ],
)
@pytest.mark.slow
def test_space_mismatch_error_includes_both_values(role, trained, evaluated, message):
    run = train_on_spaces(**{role: trained})
    with pytest.raises(InputError, match=message):
        evaluate(run, partial(Toy, **{role: evaluated}), workers=1)


def test_observation_bounds_may_differ_in_evaluation():
    run = train_on_spaces(observation=Box(0, 1, (2,)))
    result = evaluate(run, partial(Toy, observation=Box(-5, 5, (2,), np.float64)), workers=1)
    assert result["length_mean"] == 2


@pytest.mark.slow
def test_blackjack_policy_learns_to_stick_on_high_sums():
    run = train_small_run("Blackjack-v1", batch_size=600, iterations=6, method="gradients")
    assert (run.policy((21, 10, 0)), run.policy((20, 5, 0))) == (0, 0)
    assert run.progress["return_mean"][-1] > run.progress["return_mean"][0]
