"""Exact unbiasedness of the gradient with shared seeds, by enumeration of every batch."""

from dataclasses import dataclass
from itertools import pairwise, product
from math import prod

import numpy as np
import pytest
from helpers import BASELINES, rngs, take_gradient_step
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from kfold_np.audit.tabular import TabularBaseline, build_tabular_policy
from kfold_np.core.batch import Batch
from kfold_np.core.crossfit import AdvantageEstimate, AdvantageEstimator, EarlierBatches
from kfold_np.core.kfold import KFoldUpdater
from kfold_np.core.returns import returns_to_go
from kfold_np.core.shared_seeds import estimate_correlation, get_cell_labels, predict_residuals
from kfold_np.core.simple_baselines import NoBaseline

GAMMA = 0.9
# Action 0 ends the episode at the first step, so the lengths are unequal.
ACTION_SEQUENCES = [(0,), (1, 0), (1, 1)]
INPUT_SEQUENCES = list(product((0, 1), repeat=2))


@dataclass
class InputDrivenMDP:
    """The seed determines two binary inputs. The second state's index is 1 + the first input."""

    policy: np.ndarray  # Shape (3, 2), indexed by state and action.
    rewards: np.ndarray  # Shape (3, 2, 2), indexed by state, action and input value.
    input_probabilities: np.ndarray  # Shape (4,), indexed by the pair of inputs.
    # Indexed by the second action. If False, the second step reads the first input.
    reads_second_input: tuple[bool, bool]

    def run_episode(self, inputs, actions):
        states = [0, 1 + inputs[0]][: len(actions)]
        read = [inputs[0], inputs[self.reads_second_input[actions[-1]]]][: len(actions)]
        return states, actions, self.rewards[states, actions, read]

    def get_probability(self, episode):
        return self.policy[episode[0], episode[1]].prod()

    def compute_true_gradient(self):
        """Compute ∂J/∂logits by complex-step differentiation of J."""

        def compute_objective(logits):
            pi = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
            return sum(
                p * pi[s, a].prod() * (r @ GAMMA ** np.arange(len(r)))
                for inputs, p in zip(INPUT_SEQUENCES, self.input_probabilities)
                for s, a, r in (self.run_episode(inputs, actions) for actions in ACTION_SEQUENCES)
            )

        steps = 1e-20j * np.eye(6).reshape(6, 3, 2)
        return np.array([compute_objective(np.log(self.policy) + h).imag / 1e-20 for h in steps])


def make_mdp(rng, reads_second_input=(False, True)):
    policy, input_probabilities = rng.dirichlet([3, 3], 3), rng.dirichlet([3] * 4)
    rewards = rng.normal(3, 2, (3, 2, 2)) + [0, 4]  # noqa: RUF005
    return InputDrivenMDP(policy, rewards, input_probabilities, reads_second_input)


def enumerate_groups(mdp, K):
    """Yield the K episodes of each possible group, with its probability."""
    for inputs, p in zip(INPUT_SEQUENCES, mdp.input_probabilities):
        episodes = [mdp.run_episode(inputs, actions) for actions in ACTION_SEQUENCES]
        for group in product(episodes, repeat=K):
            yield group, p * prod(map(mdp.get_probability, group))


def enumerate_groups_with_shared_action_noise(mdp, K):
    for inputs, p in zip(INPUT_SEQUENCES, mdp.input_probabilities):
        for actions in ACTION_SEQUENCES:
            episode = mdp.run_episode(inputs, actions)
            yield (episode,) * K, p * mdp.get_probability(episode)


def compute_expected_gradient(mdp, estimator, groups, group_count=1, method="gradients"):
    policy, theta = build_tabular_policy(mdp.policy)
    updater, rng = (
        KFoldUpdater(policy, estimator, take_gradient_step, method),
        np.random.default_rng(0),
    )
    states = [estimator.baseline.init(3, rng) for _ in range(estimator.K)]
    total, total_probability = 0, 0
    for outcome in product(groups, repeat=group_count):
        episodes = [episode for group, _ in outcome for episode in group]
        s, a, r = map(np.concatenate, zip(*episodes))
        lengths, N = np.array([len(episode[0]) for episode in episodes]), len(episodes)
        labels = np.arange(N) // estimator.K
        batch = Batch(np.eye(3)[s], a, r, lengths, np.zeros((N, 3)), np.ones(N, bool), None, labels)
        p = prod(p for _, p in outcome)
        total += p * (updater.update_policy(theta, states, batch, rng).theta - theta)[:6]
        total_probability += p
    assert total_probability == pytest.approx(1, abs=1e-12)
    return total


def make_estimator(baseline, K):
    return AdvantageEstimator(baseline, K, GAMMA, True, EarlierBatches(seed_correlation=0.6))


@pytest.mark.slow
@pytest.mark.parametrize(
    "baseline", [*BASELINES.values(), TabularBaseline()], ids=[*BASELINES, "tabular"]
)
@settings(max_examples=max(4, settings().max_examples // 5))
@given(
    rngs,
    st.integers(2, 3),
    st.tuples(st.booleans(), st.booleans()),
    st.sampled_from(["parameters", "gradients"]),
)
def test_gradient_is_unbiased_with_shared_seeds(baseline, rng, K, reads_second_input, method):
    mdp = make_mdp(rng, reads_second_input)
    groups = enumerate_groups(mdp, K)
    actual = compute_expected_gradient(mdp, make_estimator(baseline, K), groups, method=method)
    assert_allclose(actual, mdp.compute_true_gradient(), rtol=0, atol=1e-10)


@pytest.mark.parametrize(
    ("K", "group_count"),
    [
        (3, 1),
        pytest.param(4, 1, marks=pytest.mark.slow),
        pytest.param(2, 2, marks=pytest.mark.slow),
    ],
)
def test_gradient_is_unbiased_with_action_dependent_input_index(K, group_count):
    mdp = make_mdp(np.random.default_rng(0))
    estimator, groups = make_estimator(BASELINES["constant"], K), enumerate_groups(mdp, K)
    actual = compute_expected_gradient(mdp, estimator, groups, group_count)
    assert_allclose(actual, mdp.compute_true_gradient(), rtol=0, atol=1e-10)


def test_shared_action_noise_biases_the_gradient():
    mdp = make_mdp(np.random.default_rng(0))
    groups = enumerate_groups_with_shared_action_noise(mdp, 3)
    actual = compute_expected_gradient(mdp, make_estimator(NoBaseline(), 3), groups)
    assert np.abs(actual - mdp.compute_true_gradient()).max() > 1e-2


@dataclass
class LeakingEstimator:
    """Leave-one-out estimator that includes the held-out episode in the `leak` statistic."""

    leak: str | None
    baseline = NoBaseline()
    K = 3

    def cross_fit(self, states, batch, map):
        e, cells = returns_to_go(batch.rewards, batch.lengths, GAMMA), get_cell_labels(batch)
        A = e.copy()
        for start, end in pairwise([0, *batch.lengths.cumsum()]):
            all_rows = np.arange(len(e))
            rows = dict.fromkeys(("mean", "rho"), np.delete(all_rows, slice(start, end)))
            rows[self.leak] = all_rows
            rho = estimate_correlation(e[rows["rho"]], cells[rows["rho"]], default=0)
            A[start:end] -= predict_residuals(
                e[rows["mean"]], cells[rows["mean"]], cells[start:end], rho
            )
        return AdvantageEstimate(GAMMA**batch.t * A, states, 0, 0)


@pytest.mark.parametrize("leak", [None, "mean", "rho"])
def test_residual_leakage_biases_the_gradient(leak):
    mdp = make_mdp(np.random.default_rng(0))
    actual = compute_expected_gradient(mdp, LeakingEstimator(leak), enumerate_groups(mdp, 3))
    error = np.abs(actual - mdp.compute_true_gradient()).max()
    assert error > 1e-3 if leak else error < 1e-10


@pytest.mark.parametrize("rho", [0, 0.3, 0.9])
def test_correlation_estimate_recovers_the_true_value(rho):
    rng = np.random.default_rng(0)
    e = rho**0.5 * rng.normal(size=(20_000, 1)) + (1 - rho) ** 0.5 * rng.normal(size=(20_000, 3))
    assert estimate_correlation(e.ravel(), np.arange(20_000).repeat(3), 1) == pytest.approx(
        rho, abs=0.015
    )


@pytest.mark.parametrize("m", [0, 1, 3])
def test_residual_prediction_is_the_gaussian_conditional_mean(m):
    rho, e = 0.7, np.array([2.0, -1, 5])[:m]
    expected = np.full(m, rho) @ np.linalg.solve(rho + (1 - rho) * np.eye(m), e)
    actual = predict_residuals(np.append(e, 100), np.array([7] * m + [8]), np.array([7]), rho)
    assert_allclose(actual, [expected])


@pytest.mark.parametrize("K", [2, 4])
def test_shared_seeds_remove_common_noise_within_a_group(K):
    rng, N = np.random.default_rng(0), 400
    rewards = rng.normal(0, 10, N // K).repeat(K) + rng.normal(size=N)
    obs, lengths = np.zeros((N, 1)), np.ones(N, int)
    batch = Batch(obs, obs, rewards, lengths, obs, lengths > 0, groups=np.arange(N) // K)
    states = [{"b": np.zeros(())}] * K
    rho = AdvantageEstimator(NoBaseline(), K, 1).cross_fit(states, batch).seed_correlation
    estimator = AdvantageEstimator(NoBaseline(), K, 1, earlier=EarlierBatches(seed_correlation=rho))
    assert np.mean(estimator.cross_fit(states, batch).A ** 2) < 0.03 * np.mean(rewards**2)
