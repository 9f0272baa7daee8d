"""`check_unbiased` on the training advantages. tests/mutate.py runs these tests on mutants."""

from functools import cache

import numpy as np
import pytest
from estimators import predict_values
from helpers import BASELINES

from kfold_np import check_unbiased
from kfold_np.audit.checker.benchmark_mdps import STOP_OR_GO
from kfold_np.core.crossfit import AdvantageEstimator
from kfold_np.core.returns import compute_gae


def assert_unbiased(f, **options):
    result = check_unbiased(f, gamma=0.9, **options)
    assert (result.verdict, result.target) == ("unbiased", "∇J")


@cache
def initialize_baseline(obs_size):
    return BASELINES["mlp"].init(obs_size, np.random.default_rng(0))


def build_advantage_function(**options):
    estimator = AdvantageEstimator(BASELINES["mlp"], gamma=0.9, discount_weighting=True, **options)

    def compute_advantages(batch):
        state = initialize_baseline(batch.obs.shape[1])
        states = [{name: x.copy() for name, x in state.items()}] * estimator.K
        return estimator.cross_fit(states, batch).A

    return compute_advantages


def test_unequal_folds_are_unbiased():
    assert_unbiased(build_advantage_function(K=2), trajectories=3, mdp=STOP_OR_GO)


def test_bootstrapping_is_unbiased_if_every_episode_terminates():
    assert_unbiased(build_advantage_function(K=2, bootstrap=True), trajectories=2, mdp=STOP_OR_GO)


def test_gae_with_lambda_1_is_unbiased():
    def compute_advantages(batch):
        b, b_end = predict_values(batch.obs), np.zeros(batch.N)
        return 0.9**batch.t * compute_gae(batch.rewards, b, b_end, batch.lengths, 0.9, 1.0)

    assert_unbiased(compute_advantages, trajectories=2)


@pytest.mark.slow
@pytest.mark.parametrize("K", [1, 2])
def test_cross_fitting_is_unbiased(K):
    assert_unbiased(build_advantage_function(K=K), trajectories=2)
