"""Initializing a run with another run's policy."""

import shutil

import pytest
from helpers import train_small_run
from numpy.testing import assert_equal

from kfold_np import Config, InputError, load, resume, train

pytestmark = pytest.mark.usefixtures("no_figures")
ENV_ID = "odd_envs:Point-v0"


@pytest.fixture
def source(no_figures):
    return train_small_run(ENV_ID, policy_hidden=(5, 4))


def train_from_checkpoint(source, **settings):
    defaults = {"env": ENV_ID, "iterations": 1, "batch_size": 100, "workers": 1}
    return train(Config(**defaults | settings, init_from=source.path))


def test_initial_policy_equals_the_source_policy(source):
    initial = load(train_from_checkpoint(source, K=2, dtype="float64").path, iteration=0)
    assert_equal(initial.theta, source.theta)
    assert_equal(initial.policy.normalizer.var, source.policy.normalizer.var)


def test_layer_sizes_are_inherited(source):
    assert train_from_checkpoint(source).config.policy_hidden == (5, 4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"env": "CartPole-v1"}, "observation_space"), ({"policy_hidden": 7}, "--policy-hidden")],
)
def test_incompatible_source_is_rejected(source, settings, message):
    with pytest.raises(InputError, match=message):
        train_from_checkpoint(source, **settings)


def test_resume_succeeds_after_the_source_is_deleted(source):
    run = train_from_checkpoint(source)
    shutil.rmtree(source.path)
    assert resume(run.path, iterations=2, workers=1).checkpoint.iteration == 2
