"""Exact unbiasedness: every possible batch is passed to the update that training uses.

With plain gradient ascent at α = 1, θ′ − θ is the gradient estimate.
"""

from dataclasses import replace

import numpy as np
import pytest
from helpers import BASELINES, TWO_STATE, compute_central_differences, rngs, take_gradient_step
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from kfold_np.audit.enumeration import enumerate_trajectories
from kfold_np.audit.mdp import make_mdp
from kfold_np.audit.tabular import TabularBaseline, build_tabular_policy
from kfold_np.core.categorical import CategoricalPolicy
from kfold_np.core.crossfit import AdvantageEstimator, EarlierBatches
from kfold_np.core.kfold import KFoldUpdater
from kfold_np.core.simple_baselines import NoBaseline
from kfold_np.numerics.mlp import MLP

ALL_BASELINES = BASELINES | {"tabular": TabularBaseline()}
EXACT = {"atol": 1e-10, "rtol": 0}
# Four trajectories of one or two steps, either terminated or truncated at the horizon.
TRAJECTORIES = enumerate_trajectories(
    make_mdp(
        TWO_STATE
        | {"start": [1, 0], "transitions": [[[0, 1], [0, 1]], [[1, 0], [0.5, 0.5]]]}
        | {"terminal": [[0, 1], [1, 0]]}
    )
)


def compute_expected_step(trajectories, N, estimator, method, rng):
    """Return E[θ′ − θ] for the logits, with each baseline prefitted on an earlier batch."""
    mdp = trajectories.mdp
    policy, theta = build_tabular_policy(mdp.policy)
    states = [estimator.baseline.init(len(mdp.start), rng) for _ in range(estimator.K)]
    earlier = trajectories.build_batch(rng.integers(len(trajectories.p), size=6))
    states = estimator.cross_fit(states, earlier).states
    updater = KFoldUpdater(policy, estimator, take_gradient_step, method)
    batches, p = trajectories.enumerate_batches(N)
    assert p.sum() == pytest.approx(1, abs=1e-12)
    steps = [
        updater.update_policy(theta, states, trajectories.build_batch(b), rng).theta - theta
        for b in batches
    ]
    return (p @ steps)[: mdp.policy.size]


@pytest.mark.parametrize("method", ["parameters", "gradients"])
@pytest.mark.parametrize(("N", "K"), [(3, 1), (3, 2), (3, 3)])
def test_gradient_is_unbiased_with_unequal_folds(method, N, K):
    estimator = AdvantageEstimator(ALL_BASELINES["mlp"], K, 0.5, discount_weighting=True)
    mean = compute_expected_step(TRAJECTORIES, N, estimator, method, np.random.default_rng(0))
    assert_allclose(mean, TRAJECTORIES.mdp.true_gradient(), **EXACT)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        *((name, {"K": 1, "same_batch": True}) for name in ALL_BASELINES if name != "none"),
        ("mlp", {"center": True}),
        ("mlp", {"whiten": True}),
        ("mlp", {"gae_lambda": 0.5}),
        ("mlp", {"bootstrap": True}),
        ("mlp", {"discount_weighting": False}),
    ],
)
def test_exact_check_detects_each_biased_option(name, change):
    estimator = AdvantageEstimator(
        ALL_BASELINES[name], **{"K": 2, "gamma": 0.5, "discount_weighting": True} | change
    )
    mean = compute_expected_step(TRAJECTORIES, 3, estimator, "gradients", np.random.default_rng(0))
    assert np.abs(mean - TRAJECTORIES.mdp.true_gradient()).max() > 1e-3


@pytest.mark.parametrize("method", ["parameters", "gradients"])
@pytest.mark.parametrize(("K", "same_batch"), [(1, False), (2, False), (1, True)])
def test_multi_discrete_gradient_is_biased_only_by_same_batch(method, K, same_batch):
    """The MDP's action 3i + j encodes the MultiDiscrete([2, 3]) action (i, j)."""
    first, second = np.array([[0.3, 0.7], [0.6, 0.4]]), np.array([[0.2, 0.3, 0.5], [0.5, 0.1, 0.4]])
    rng = np.random.default_rng(0)
    fields = {
        "start": [1, 0],
        "transitions": [[[0, 1]] * 6] * 2,
        "rewards": rng.normal(3, 3, (2, 6)),
        "terminal": [[0, a] for a in range(5)] + [[1, a] for a in range(6)],
        "policy": (first[:, :, None] * second[:, None]).reshape(2, 6),
    }
    trajectories = enumerate_trajectories(make_mdp(TWO_STATE | fields))
    policy = CategoricalPolicy(MLP((2, 5), tanh_layer_count=0), category_counts=np.array([2, 3]))
    theta = np.append(np.log(np.hstack([first, second])), np.zeros(5))
    estimator = AdvantageEstimator(
        ALL_BASELINES["tabular"], K, 0.5, discount_weighting=True, same_batch=same_batch
    )
    updater, states = (
        KFoldUpdater(policy, estimator, take_gradient_step, method),
        [{"b": rng.normal(size=2)}] * K,
    )
    mean = 0
    for indices, p in zip(*trajectories.enumerate_batches(2)):
        batch = trajectories.build_batch(indices)
        batch = replace(batch, actions=np.column_stack(divmod(batch.actions, 3)))
        mean += p * (updater.update_policy(theta, states, batch, rng).theta - theta)[:10]
    # logit(i, j) = logit(i) + logit(j), so the chain rule sums over the other action dimension.
    joint = trajectories.mdp.true_gradient().reshape(2, 2, 3)
    error = np.abs(mean - np.hstack([joint.sum(2), joint.sum(1)]).ravel()).max()
    assert error > 1e-3 if same_batch else error < 1e-10


@pytest.mark.parametrize("fixed_length", [1, 2, 3])
def test_reward_centering_is_unbiased_with_unequal_episode_lengths(fixed_length):
    estimator = AdvantageEstimator(
        ALL_BASELINES["mlp"], 2, 0.5, True, EarlierBatches(fixed_length, 7.0)
    )
    mean = compute_expected_step(TRAJECTORIES, 2, estimator, "parameters", np.random.default_rng(0))
    assert_allclose(mean, TRAJECTORIES.mdp.true_gradient(), **EXACT)


@pytest.mark.parametrize("method", ["parameters", "gradients"])
@pytest.mark.parametrize("uses_masks", [True, False])
def test_gradient_with_masked_actions_is_unbiased_only_if_the_update_uses_the_masks(
    uses_masks, method
):
    """The MDP uses the masked policy, and θ has arbitrary logits for the masked actions."""
    rng, probabilities = np.random.default_rng(0), np.array([[0.3, 0, 0.7], [0, 0.6, 0.4]])
    fields = {
        "start": [1, 0],
        "transitions": [[[0, 1]] * 3] * 2,
        "rewards": rng.normal(3, 3, (2, 3)),
        "terminal": [[0, 0], [1, 1], [1, 2]],
        "policy": probabilities,
    }
    trajectories = enumerate_trajectories(make_mdp(TWO_STATE | fields))
    policy, theta = build_tabular_policy(np.where(probabilities > 0, probabilities, 2))
    estimator = AdvantageEstimator(ALL_BASELINES["tabular"], 2, 0.5, discount_weighting=True)
    updater, mean = KFoldUpdater(policy, estimator, take_gradient_step, method), 0
    for indices, p in zip(*trajectories.enumerate_batches(3)):
        batch = trajectories.build_batch(indices)
        masks = batch.obs @ probabilities > 0 if uses_masks else None
        update = updater.update_policy(theta, [{}, {}], replace(batch, action_masks=masks), rng)
        mean += p * (update.theta - theta)[:6]
    error = np.abs(mean - trajectories.mdp.true_gradient()).max()
    assert error < 1e-10 if uses_masks else error > 1e-3


@st.composite
def generate_problem(draw):
    """Return an MDP with unequal episode lengths, and an N that gives at most 350 batches."""
    rng, S, horizon = draw(rngs), draw(st.integers(1, 2)), draw(st.integers(2, 3))

    def generate_distribution(*shape):
        stochastic = rng.dirichlet(np.ones(shape[-1]), shape[:-1])
        deterministic = np.eye(shape[-1])[rng.integers(shape[-1], size=shape[:-1])]
        return np.where(rng.random((*shape[:-1], 1)) < 0.4, stochastic, deterministic).tolist()

    fields = {
        "start": generate_distribution(S),
        "transitions": generate_distribution(S, 2, S),
        "rewards": rng.normal(3, 3, (S, 2)).tolist(),
        "terminal": [[s, 0] for s in range(draw(st.integers(1, S)))],
        "policy": rng.dirichlet([3, 3], S).tolist(),
        "horizon": horizon,
        "gamma": draw(st.sampled_from([0.5, 0.9, 1.0])),
    }
    trajectories = enumerate_trajectories(make_mdp(fields))
    assume(len(trajectories.p) <= 18)
    return trajectories, max(N for N in (2, 3, 4, 5) if len(trajectories.p) ** N <= 350)


@pytest.mark.slow
@pytest.mark.parametrize("name", ALL_BASELINES)
@settings(max_examples=max(8, settings().max_examples // 3))
@given(
    generate_problem(), st.data(), st.sampled_from(["parameters", "gradients"]), st.booleans(), rngs
)
def test_cross_fitted_gradient_is_unbiased_on_random_mdps(
    name, problem, data, method, weighted, rng
):
    trajectories, N = problem
    mdp, K = trajectories.mdp, N - data.draw(st.integers(0, N - 1))
    mean = compute_expected_step(
        trajectories,
        N,
        AdvantageEstimator(ALL_BASELINES[name], K, mdp.gamma, weighted),
        method,
        rng,
    )
    plain = AdvantageEstimator(NoBaseline(), 1, mdp.gamma, weighted)
    assert_allclose(mean, compute_expected_step(trajectories, 1, plain, method, rng), **EXACT)
    if weighted:
        assert_allclose(mean, mdp.true_gradient(), **EXACT)


@given(generate_problem())
def test_true_gradient_matches_central_differences_of_the_return(problem):
    trajectories, _ = problem
    mdp = trajectories.mdp

    def compute_objective(logits):
        pi = np.exp(logits).reshape(mdp.policy.shape)
        ratio = pi / pi.sum(1, keepdims=True) / mdp.policy
        return sum(
            p * ratio[s, a].prod() * (mdp.rewards[s, a] @ mdp.gamma ** np.arange(len(s)))
            for p, (s, a) in zip(trajectories.p, map(np.transpose, trajectories.paths))
        )

    logits = np.log(mdp.policy).ravel()
    assert compute_objective(logits) == pytest.approx(mdp.compute_objective(), abs=1e-12)
    assert_allclose(
        mdp.true_gradient(), compute_central_differences(compute_objective, logits), atol=1e-8
    )
