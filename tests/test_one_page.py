"""one_page.py computes the same update as training."""

import runpy
from dataclasses import replace

import numpy as np
import pytest
from helpers import make_random_batch
from numpy.testing import assert_allclose

from kfold_np import Config, one_page
from kfold_np.core.normalizer import Normalizer
from kfold_np.training.builders import build_updater
from kfold_np.training.components import UserComponents
from kfold_np.training.initialization import create_initial_checkpoint
from kfold_np.training.learner import open_learner

pytestmark = pytest.mark.slow


def sample_batch(theta, rng):
    return one_page.collect_batch(theta, Normalizer.create_identity(4), rng)[0]


def make_multi_block_batch(theta, rng):
    """Return a batch that spans multiple baseline minibatches and multiple row blocks."""
    return make_random_batch(rng, one_page.policy, theta, [1000, 300, 40, 7, 500])


@pytest.mark.parametrize("make_batch", [sample_batch, make_multi_block_batch])
def test_one_page_update_equals_the_training_update(make_batch):
    rng = np.random.default_rng(0)
    theta = one_page.policy.init_parameters(rng)
    batch = make_batch(theta, rng)
    config = Config(env="InvertedPendulum-v5", dtype="float64", workers=2)
    with open_learner(config, UserComponents()) as learner:
        checkpoint = replace(create_initial_checkpoint(learner), step_count=0)  # δ is not annealed.
        states, updater = checkpoint.baseline_states, build_updater(learner, checkpoint)
        expected = updater.update_policy(theta, states, batch, np.random.default_rng(1))
    actual = one_page.update_policy(theta, states, batch, np.random.default_rng(1))
    assert expected.kl > 0.01
    assert_allclose(actual, expected.theta, rtol=0, atol=1e-7)


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
def test_one_page_script_increases_the_return(capsys):
    runpy.run_module("kfold_np.one_page", run_name="__main__")
    returns = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert returns[-1] > 10 * returns[0]
