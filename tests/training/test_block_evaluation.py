"""Training evaluates the policy in blocks of rows, on several threads."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from helpers import make_random_batch, make_random_policy
from numpy.testing import assert_allclose

from kfold_np.core.surrogate import Surrogate
from kfold_np.numerics.blocks import BLOCK_ROW_COUNT, evaluate_in_blocks
from kfold_np.numerics.mlp import ForwardPass
from kfold_np.utils.worker_pool import WorkerPool

pytestmark = pytest.mark.parametrize("discrete", [False, (2, 3)])


def evaluate_surrogate(discrete, evaluator):
    """Return the gradient, a Fisher-vector product, the gain and the KL, on three blocks."""
    rng = np.random.default_rng(0)
    policy, theta = make_random_policy(rng, discrete)
    batch = make_random_batch(rng, policy, theta, [BLOCK_ROW_COUNT, 7, BLOCK_ROW_COUNT])
    policy = replace(policy, net=replace(policy.net, evaluator=evaluator))
    L, v = Surrogate(policy, theta, batch, batch.rewards), rng.normal(size=len(theta))
    return np.hstack([L.gradient(), L.fisher_product(v), L.gain_and_kl(0.9 * theta)])


def test_block_evaluation_matches_full_batch_within_rounding_error(discrete):
    expected = evaluate_surrogate(discrete, ForwardPass)
    assert_allclose(evaluate_surrogate(discrete, evaluate_in_blocks), expected, rtol=1e-10)


def test_results_are_independent_of_thread_count(discrete):
    with WorkerPool(2) as pool:
        threaded = evaluate_surrogate(discrete, partial(evaluate_in_blocks, map=pool.thread_map))
    assert threaded.tolist() == evaluate_surrogate(discrete, evaluate_in_blocks).tolist()
