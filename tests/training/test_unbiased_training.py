"""The baseline adds no bias in the complete training loop, where N and the statistics adapt."""

import numpy as np
import pytest
from odd_envs import Point

from kfold_np import Config
from kfold_np.core.returns import returns_to_go
from kfold_np.core.steps import Step
from kfold_np.core.surrogate import Surrogate
from kfold_np.training.components import UserComponents
from kfold_np.training.initialization import create_initial_checkpoint
from kfold_np.training.iteration import run_iteration
from kfold_np.training.learner import open_learner

pytestmark = pytest.mark.slow
SETTINGS = {"policy_hidden": 4, "baseline_hidden": 8, "batch_size": 14, "horizon": 3, "workers": 1}


class TerminatingPoint(Point):
    """Terminates at x > 1, so the episode lengths and N vary. The mean reward is nonzero."""

    def step(self, action):
        obs, reward, *_ = super().step(action)
        return obs + 5, 3 + reward + 4 * action[0], self.x > 1, False, {}


def compute_bias_z_score(**settings):
    """Sum the baseline's term of ∂J/∂μ over a run, and divide by the sum's standard error.

    If the baseline adds no bias, each iteration's term has mean 0 given the earlier iterations.
    """
    fold_terms, iteration_terms, episode_counts = [], [], set()

    def record_baseline_term(L, rng):
        G = returns_to_go(L.batch.rewards, L.batch.lengths, learner.config.gamma)
        fold_terms.append(Surrogate(L.policy, L.theta, L.batch, L.A - G).gradient()[-2])
        return Step(L.theta + rng.normal(0, 0.002, len(L.theta)).astype(L.theta.dtype))

    components = UserComponents(TerminatingPoint, rule=record_baseline_term)
    with open_learner(Config(**SETTINGS, **settings), components) as learner:
        checkpoint = create_initial_checkpoint(learner)
        for _ in range(1000):
            checkpoint, row = run_iteration(learner, checkpoint)
            episode_counts.add(row["episodes"])
            iteration_terms.append(np.mean(fold_terms))
            fold_terms.clear()
    assert len(episode_counts) > 1
    return abs(np.sum(iteration_terms)) / np.linalg.norm(iteration_terms)


def test_default_training_loop_is_unbiased():
    assert compute_bias_z_score() < 3.5


def test_same_batch_training_loop_is_biased():
    assert compute_bias_z_score(K=1, same_batch=True) > 5
