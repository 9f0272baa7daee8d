from dataclasses import replace

import numpy as np
import pytest
from helpers import compute_central_differences, make_random_batch, make_random_policy, rngs
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

from kfold_np.core.ppo import compute_clipped_gradient
from kfold_np.core.surrogate import Surrogate

parametrize_action_spaces = pytest.mark.parametrize(
    ("discrete", "masked"),
    [(False, False), (True, False), ((2, 3, 1), False), (True, True), ((2, 3, 1), True)],
    ids=str,
)


def make_masked_batch(rng, policy, theta, lengths, masked):
    """With `masked`, each state has a random mask that allows at least the sampled action."""
    batch = make_random_batch(rng, policy, theta, lengths)
    if not masked:
        return batch
    pi = policy(theta, batch.obs)
    is_sampled = pi.compute_logit_gradient(batch.actions) + pi.p > 0.5
    return replace(batch, action_masks=is_sampled | (rng.random(pi.p.shape) < 0.6))


def get_distribution(policy, theta, batch):
    return policy(theta, batch.obs, batch.action_masks)


def compute_mean_kl(policy, theta, new_theta, batch):
    return (
        get_distribution(policy, theta, batch).kl(get_distribution(policy, new_theta, batch)).mean()
    )


@given(rngs)
def test_gaussian_log_prob_and_kl_match_scipy(rng):
    policy, theta = make_random_policy(rng, discrete=False)
    obs, a = rng.normal(size=(1, 3)), rng.normal(size=(1, 2))
    old, new = policy(theta, obs), policy(theta + 0.1 * rng.normal(size=len(theta)), obs)
    assert_allclose(old.log_prob(a), stats.norm.logpdf(a, old.mu, old.sigma).sum(1))
    # Gauss-Hermite quadrature is exact for the quadratic log-ratio.
    z, weights = np.polynomial.hermite_e.hermegauss(5)
    x = old.mu + old.sigma * z[:, None]
    gap = stats.norm.logpdf(x, old.mu, old.sigma) - stats.norm.logpdf(x, new.mu, new.sigma)
    assert_allclose(old.kl(new), weights @ gap.sum(1) / weights.sum(), atol=1e-12)


@given(rngs)
def test_categorical_log_prob_and_kl_match_scipy(rng):
    policy, theta = make_random_policy(rng, discrete=True, sizes=(3, 4, 3))
    obs = rng.normal(size=(3, 3))
    old, new = policy(theta, obs), policy(rng.normal(size=len(theta)), obs)
    p, q = special.softmax(old.output.y, 1), special.softmax(new.output.y, 1)
    assert_allclose(old.log_prob(np.arange(3)), np.log(p.diagonal()))
    assert_allclose(old.kl(new), stats.entropy(p, q, axis=1))


@given(rngs)
def test_multi_discrete_equals_the_joint_categorical(rng):
    policy, theta = make_random_policy(rng, discrete=(2, 3))
    obs, a = np.ones((6, 3)), np.argwhere(np.ones((2, 3)))
    old, new = policy(theta, obs), policy(rng.normal(size=len(theta)), obs)
    y = old.output.y[0]
    joint = np.outer(special.softmax(y[:2]), special.softmax(y[2:])).ravel()
    assert_allclose(np.exp(old.log_prob(a)), joint)
    assert_allclose(old.kl(new), stats.entropy(joint, np.exp(new.log_prob(a))))
    assert_allclose(old.compute_weighted_score(a, joint), 0, atol=1e-14)  # E[ψ] = 0.


@parametrize_action_spaces
def test_samples_follow_the_distribution(discrete, masked):
    rng, n = np.random.default_rng(0), 20_000
    policy, theta = make_random_policy(rng, discrete, sizes=(3, 4, 3))
    mask = np.arange(policy.net.sizes[-1]) != 1 if masked else None
    a = policy.sample_actions(theta, np.ones((n, 3)), rng, mask)
    if discrete:
        values, counts = np.unique(a, axis=0, return_counts=True)
        p = np.exp(policy(theta, np.ones((len(values), 3)), mask).log_prob(values))
        assert stats.chisquare(counts, n * p).pvalue > 1e-3
    else:
        pi = policy(theta, np.ones((n, 3)))
        assert stats.kstest(((a - pi.mu) / pi.sigma).ravel(), "norm").pvalue > 1e-3


@parametrize_action_spaces
@given(rng=rngs)
def test_score_matches_central_differences(discrete, masked, rng):
    policy, theta = make_random_policy(rng, discrete)
    batch, weights = make_masked_batch(rng, policy, theta, [6], masked), rng.normal(size=6)
    numeric = compute_central_differences(
        lambda x: get_distribution(policy, x, batch).log_prob(batch.actions), theta
    )
    assert_allclose(
        get_distribution(policy, theta, batch).compute_weighted_score(batch.actions, weights),
        numeric @ weights,
        atol=1e-6,
    )


@parametrize_action_spaces
@given(rng=rngs, n=st.integers(1, 5))
@pytest.mark.slow
def test_fisher_product_matches_the_dense_kl_hessian(discrete, masked, rng, n):
    policy, theta = make_random_policy(rng, discrete, sizes=(2, 2, 2))
    batch = make_masked_batch(rng, policy, theta, [n], masked)
    L = Surrogate(policy, theta, batch, batch.rewards)

    def compute_kl_gradient(x):
        return compute_central_differences(
            lambda y: compute_mean_kl(policy, theta, y, batch), x, 1e-4
        )

    hessian = compute_central_differences(compute_kl_gradient, theta, 1e-4)
    assert_allclose(
        [L.fisher_product(e) for e in np.eye(len(theta))], hessian, rtol=1e-5, atol=1e-6
    )


@parametrize_action_spaces
def test_gradient_matches_central_differences_of_the_surrogate(discrete, masked):
    rng = np.random.default_rng(0)
    policy, theta = make_random_policy(rng, discrete)
    batch = make_masked_batch(rng, policy, theta, [20, 7, 13], masked)
    L = Surrogate(policy, theta, batch, batch.rewards)
    slope = compute_central_differences(lambda x: L.gain_and_kl(x)[0], theta)
    assert_allclose(L.gradient(), slope, rtol=1e-6, atol=1e-5)
    assert_allclose(
        L.gradient(),
        get_distribution(policy, theta, batch).compute_weighted_score(batch.actions, batch.rewards)
        / 3,
    )
    assert L.gain_and_kl(0.9 * theta)[1] == pytest.approx(
        compute_mean_kl(policy, theta, 0.9 * theta, batch)
    )


@parametrize_action_spaces
def test_ppo_gradient_matches_central_differences(discrete, masked):
    rng = np.random.default_rng(0)
    policy, theta = make_random_policy(rng, discrete)
    batch, A = make_masked_batch(rng, policy, theta, [60], masked), rng.normal(size=60)
    old = get_distribution(policy, theta, batch).log_prob(batch.actions) + rng.uniform(
        -0.5, 0.5, 60
    )

    def compute_objective(x):
        rho = np.exp(get_distribution(policy, x, batch).log_prob(batch.actions) - old)
        return np.minimum(rho * A, rho.clip(0.8, 1.2) * A).mean()

    analytic = compute_clipped_gradient(
        get_distribution(policy, theta, batch), batch.actions, A, old
    )
    assert_allclose(analytic, compute_central_differences(compute_objective, theta), atol=1e-7)


@given(rngs)
def test_masked_distribution_is_the_softmax_of_the_valid_logits(rng):
    policy, theta = make_random_policy(rng, discrete=True, sizes=(3, 4, 4))
    obs, mask = rng.normal(size=(1, 3)), np.array([[True, False, True, True]])
    old, new = (policy(x, obs, mask) for x in (theta, rng.normal(size=len(theta))))
    p, q = (special.softmax(pi.output.y[mask]) for pi in (old, new))
    assert_allclose(old.p, [np.insert(p, 1, 0)])
    assert_allclose([old.kl(new)[0], old.entropy()[0]], [stats.entropy(p, q), stats.entropy(p)])


@given(rngs)
def test_gaussian_entropy_matches_scipy(rng):
    policy, theta = make_random_policy(rng, discrete=False)
    pi = policy(theta, rng.normal(size=(2, 3)))
    assert_allclose(pi.entropy(), stats.norm(pi.mu, pi.sigma).entropy().sum(1))


@parametrize_action_spaces
def test_entropy_gradient_matches_central_differences(discrete, masked):
    rng = np.random.default_rng(0)
    policy, theta = make_random_policy(rng, discrete)
    batch = make_masked_batch(rng, policy, theta, [4, 3], masked)
    expected = compute_central_differences(
        lambda x: get_distribution(policy, x, batch).entropy().sum() / batch.N, theta
    )
    actual = Surrogate(policy, theta, batch, batch.rewards).compute_entropy_gradient()
    assert_allclose(actual, expected, atol=1e-7)


@parametrize_action_spaces
def test_fisher_subsample_with_stride_1_is_the_full_product(discrete, masked):
    rng = np.random.default_rng(0)
    policy, theta = make_random_policy(rng, discrete)
    batch, v = make_masked_batch(rng, policy, theta, [9], masked), rng.normal(size=len(theta))
    L = Surrogate(policy, theta, batch, batch.rewards)
    assert_allclose(L.subsample_fisher(1, rng)(v), L.fisher_product(v))


@pytest.mark.parametrize(("period", "stride"), [(2, 4), (4, 4), (6, 3), (8, 4)])
def test_fisher_subsample_does_not_alias_with_periodic_states(period, stride):
    rng = np.random.default_rng(0)
    policy, theta = make_random_policy(rng, discrete=False, sizes=(period, 1))
    batch = make_random_batch(rng, policy, theta, [period] * 2000)
    L = Surrogate(policy, theta, replace(batch, obs=np.eye(period)[batch.t]), batch.rewards)
    v = np.ones(len(theta))
    assert_allclose(L.subsample_fisher(stride, rng)(v), L.fisher_product(v), rtol=0.2)
