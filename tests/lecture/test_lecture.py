from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import TWO_STATE, rngs
from hypothesis import given
from numpy.testing import assert_allclose

from kfold_np.audit import reinforce
from kfold_np.audit.enumeration import enumerate_trajectories
from kfold_np.audit.mdp import make_mdp
from kfold_np.audit.tabular import build_tabular_policy
from kfold_np.lecture import examples, online, step_size
from kfold_np.lecture.control_variates import apply_control_variate, compute_variance_reduction

MDP = make_mdp(TWO_STATE | {"horizon": 3})
TRAJECTORIES = enumerate_trajectories(MDP)
BATCHES = [TRAJECTORIES.build_batch([i]) for i in range(len(TRAJECTORIES.p))]
SCORES = [reinforce.compute_scores(*build_tabular_policy(MDP.policy), b)[:, :4] for b in BATCHES]
SCORE_SUMS = np.array([psi.sum(0) for psi in SCORES])


def evaluate_form(form):
    """Return the gradient estimate of a REINFORCE form for each trajectory."""
    return np.array([form(psi, b.rewards * MDP.gamma**b.t) for psi, b in zip(SCORES, BATCHES)])


@given(rngs)
def test_variance_reduction_matches_covariance_formula(rng):
    f = rng.normal(size=50)
    g = rng.uniform(-1, 3) * f + rng.normal(size=50)
    actual = f.var() - apply_control_variate(f, g, g.mean()).var()
    assert actual == pytest.approx(compute_variance_reduction(f, g))


def test_integral_estimates_are_unbiased():
    for name, mean, variance, _ in examples.estimate_integral(np.random.default_rng(0), n=100_000):
        assert abs(mean - (np.e - 1)) < 4 * (variance / 100_000) ** 0.5, name


def test_integral_variance_depends_on_control_variate():
    variances = {row[0]: row[2] for row in examples.estimate_integral(np.random.default_rng(0))}
    assert variances["1 + x"] < variances["0"] < variances["4x"]
    assert variances["5"] == pytest.approx(variances["0"])


def test_score_has_zero_mean():
    assert_allclose(TRAJECTORIES.p @ SCORE_SUMS, 0, atol=1e-14)


@pytest.mark.parametrize(
    "form",
    [
        reinforce.estimate_trajectory_form,
        reinforce.estimate_rewards_form,
        reinforce.estimate_rewards_to_go_form,
    ],
)
def test_reinforce_form_is_unbiased(form):
    assert_allclose(TRAJECTORIES.p @ evaluate_form(form), MDP.true_gradient(), atol=1e-12)


def test_only_rewards_and_rewards_to_go_estimators_are_equal_per_sample():
    rewards_form = evaluate_form(reinforce.estimate_rewards_form)
    assert_allclose(evaluate_form(reinforce.estimate_rewards_to_go_form), rewards_form, atol=1e-12)
    assert np.abs(evaluate_form(reinforce.estimate_trajectory_form) - rewards_form).max() > 1


@pytest.mark.parametrize("offset", [-1e-3, 1e-3])
def test_optimal_constant_minimizes_variance(offset):
    u, v, p = evaluate_form(reinforce.estimate_trajectory_form), SCORE_SUMS, TRAJECTORIES.p
    b = reinforce.compute_optimal_constant(u, v, p)
    assert (p @ (u - b * v) ** 2).sum() < (p @ (u - (b + offset) * v) ** 2).sum()


@pytest.mark.parametrize("offset", [-1e-3, 1e-3])
def test_per_parameter_optimum_minimizes_each_variance(offset):
    u, v, p = evaluate_form(reinforce.estimate_trajectory_form), SCORE_SUMS, TRAJECTORIES.p
    b = reinforce.compute_optimal_baseline_per_parameter(u, v, p)
    assert (p @ (u - b * v) ** 2 < p @ (u - (b + offset) * v) ** 2).all()


def test_two_branch_moments_match_closed_form():
    # ψ is 3/4 with probability 1/4, else −1/4. So ∇J = (3/16)(10 − 2), and b* = 9 is not E[R] = 5.
    _, means, variances = zip(*examples.compute_two_branch_moments())
    assert_allclose(means, 1.5)
    assert_allclose(variances, [15.1875, 12, 12, 3, 0], atol=1e-12)


def test_constant_outside_reward_range_can_reduce_variance():
    R, psi, p = np.array([10, 2]), np.array([0.5, -0.5]), np.full(2, 0.5)
    assert [((R - b) * psi).var() for b in (0, 1)] == [9, 6.25]
    assert reinforce.compute_optimal_constant((R * psi)[:, None], psi[:, None], p) == 6


def compute_corridor_objective(p):
    policy = np.tile([1 - p, p], (3, 1))
    return replace(examples.CORRIDOR, horizon=1000, policy=policy).compute_objective()


@pytest.mark.parametrize("p", [0.3, 0.6, 0.8])
def test_corridor_objective_matches_closed_form(p):
    assert compute_corridor_objective(p) == pytest.approx(-2 * (2 - p) / (p * (1 - p)))


def test_optimal_aliased_return_is_maximum_of_objective():
    left, middle, right = (compute_corridor_objective(2 - 2**0.5 + x) for x in (-0.01, 0, 0.01))
    assert max(left, right) < middle == pytest.approx(examples.OPTIMAL_ALIASED_RETURN)


@pytest.mark.parametrize("train", [online.train_reinforce, online.train_actor_critic])
def test_mean_online_update_equals_true_gradient(train):
    """Episodes visit state 0, then state 1. With the true V and α → 0, the mean update is α ∇J."""
    chain = {"start": [1, 0], "transitions": [[[0, 1]] * 2] * 2, "terminal": [[1, 0], [1, 1]]}
    mdp, R = make_mdp(TWO_STATE | chain), 20_000
    agents = online.TabularAgents(mdp, np.arange(2), R, np.random.default_rng(0))
    agents.V[:] = V = mdp.compute_values().diagonal()
    train(agents, 1, 1e-6, 1e-6)
    updates = np.hstack([(agents.logits - np.log(mdp.policy)).reshape(R, 4), agents.V - V]) / 1e-6
    error = np.abs(updates.mean(0) - [*mdp.true_gradient(), 0, 0])
    assert (error < 4 * updates.std(0) / R**0.5).all()


@pytest.fixture(scope="module")
def corridor_returns():
    return examples.train_on_corridor(run_count=20, episode_count=120, seed=0)


@pytest.mark.slow
def test_baseline_accelerates_corridor_learning(corridor_returns):
    plain, with_baseline, _ = corridor_returns.values()
    assert plain[:30].mean() < plain[-30:].mean() < with_baseline[-30:].mean()


@pytest.mark.slow
def test_actor_critic_exceeds_aliased_optimum(corridor_returns):
    returns = corridor_returns["actor-critic, observed states"]
    assert returns[-30:].mean() > examples.OPTIMAL_ALIASED_RETURN


@pytest.fixture(scope="module")
def gradients_by_kl():
    return {kl: step_size.sample_gradients(kl, batch_count=150, seed=0) for kl in (0.003, 1.0)}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lagged", "K = 4"])
def test_held_out_memorizing_baseline_is_unbiased(gradients_by_kl, name):
    g = gradients_by_kl[1.0][name]
    assert abs(g.mean() - step_size.T) < 4 * g.std() / len(g) ** 0.5


@pytest.mark.slow
def test_same_batch_memorizing_baseline_gives_zero_gradient(gradients_by_kl):
    assert not gradients_by_kl[1.0]["same-batch"].any()


@pytest.mark.slow
def test_k_fold_variance_is_below_lagged_baseline_only_after_large_step(gradients_by_kl):
    small, large = (g["K = 4"].var() / g["lagged"].var() for g in gradients_by_kl.values())
    assert large < 0.5 < small


@pytest.mark.slow
def test_command_prints_every_example(cli):
    status, out, _ = cli("lecture", "--runs", 2, "--episodes", 5)
    assert status == 0
    assert all(x in out for x in ("1 + x", "rewards to go form", "MSE at KL 0.3", "actor-critic"))


@pytest.mark.slow
def test_command_writes_figure(cli):
    cli("lecture", "--runs", 2, "--episodes", 5)
    assert Path("corridor.png").read_bytes().startswith(b"\x89PNG")
