import subprocess
import sys
from copy import deepcopy
from functools import partial

import numpy as np
import pytest
from helpers import BASELINES, ROOT, make_random_batch, make_random_policy, rngs
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from kfold_np import RunError
from kfold_np.core import steps
from kfold_np.core.batch import DIAGNOSTIC_ROW_COUNT, partition_trajectories
from kfold_np.core.crossfit import AdvantageEstimator
from kfold_np.core.kfold import KFoldUpdater
from kfold_np.core.ppo import take_ppo_step
from kfold_np.core.steps import Step
from kfold_np.core.surrogate import Surrogate

trpo, tnpg = (
    partial(rule, max_kl=0.01, damping=0.1, cg_iterations=10, cg_stride=4)
    for rule in (steps.take_trpo_step, steps.take_tnpg_step)
)
vpg = partial(steps.take_vpg_step, max_kl=0.01, learning_rate=None)
RULES = {
    "trpo": trpo,
    "tnpg": tnpg,
    "vpg": partial(vpg, learning_rate=1e-3),
    "vpg with line search": vpg,
    "ppo": partial(take_ppo_step, learning_rate=1e-3),
}


def make_surrogate(rng, discrete=False, scale=1.0):
    policy, theta = make_random_policy(rng, discrete)
    batch = make_random_batch(rng, policy, theta, [20, 30])
    return Surrogate(policy, theta, batch, scale * rng.normal(size=50))


def run_update(
    rule, K=3, lengths=(9, 4, 7, 5, 8, 6), seed=0, dtype=float, discrete=False, **options
):
    rng = np.random.default_rng(seed)
    policy, theta = make_random_policy(rng, discrete)
    theta = theta.astype(dtype)
    batch = make_random_batch(rng, policy, theta, lengths)
    updater = KFoldUpdater(policy, AdvantageEstimator(BASELINES["mlp"], K, 0.9), rule, **options)
    states = [BASELINES["mlp"].init(3, rng) for _ in range(K)]
    return theta, updater.update_policy(theta, states, batch, rng), policy, batch


@given(rngs, st.booleans(), st.sampled_from([1, 4]))
def test_tnpg_is_the_natural_gradient_at_kl_delta(rng, discrete, stride):
    L, delta = make_surrogate(rng, discrete), 1e-10
    product = L.subsample_fisher(stride, deepcopy(rng))
    s = tnpg(L, rng, max_kl=delta, cg_iterations=200, cg_stride=stride, damping=0.1).theta - L.theta
    F = np.array([product(e) for e in np.eye(len(s))])
    x = np.linalg.solve(F + 0.1 * np.eye(len(s)), L.gradient())
    assert_allclose(s / np.linalg.norm(s), x / np.linalg.norm(x), atol=1e-7)
    assert L.gain_and_kl(L.theta + s)[1] == pytest.approx(delta, rel=1e-2)


@given(rngs, st.booleans(), st.sampled_from([0.01, 0.3, 3.0]))
def test_trpo_improves_within_the_trust_region(rng, discrete, delta):
    L = make_surrogate(rng, discrete)
    step = trpo(L, rng, max_kl=delta)
    gain, kl = L.gain_and_kl(step.theta)
    assert gain > 0
    assert 0 < kl <= delta


@pytest.mark.parametrize("gain_and_kl", [(-1.0, 0.0), (1.0, 1.0), (np.nan, np.nan)])
def test_failed_line_search_preserves_theta(gain_and_kl):
    L = make_surrogate(np.random.default_rng(0))
    before, L.gain_and_kl = L.theta.copy(), lambda theta: gain_and_kl
    step = trpo(L, np.random.default_rng(0))
    assert (step.theta.tobytes(), step.note) == (before.tobytes(), "line search failed")


@pytest.mark.parametrize("rule", [trpo, tnpg])
def test_degenerate_step_returns_theta_with_a_note(rule):
    zero, indefinite = (make_surrogate(np.random.default_rng(0), scale=scale) for scale in (0, 1))
    indefinite.fisher_product = lambda v: -v
    for L, note in ((zero, "zero gradient"), (indefinite, "no positive curvature")):
        step = rule(L, np.random.default_rng(0))
        assert (step.theta.tobytes(), step.note) == (L.theta.tobytes(), note)


def test_vpg_steps_along_the_gradient():
    L = make_surrogate(np.random.default_rng(0), scale=1e6)
    s, g = vpg(L, None, max_kl=1e-6).theta - L.theta, L.gradient()
    assert_allclose(s / np.linalg.norm(s), g / np.linalg.norm(g), atol=1e-9)
    assert 0.6e-6 < L.gain_and_kl(L.theta + s)[1] <= 1e-6
    assert_allclose(vpg(L, None, max_kl=1, learning_rate=1e-9).theta, L.theta + 1e-9 * g)


def test_diverging_vpg_step_raises_run_error():
    L = make_surrogate(np.random.default_rng(0), scale=1e6)
    with pytest.raises(RunError, match="lower the learning rate"):
        vpg(L, None, max_kl=1, learning_rate=1e-3)


def test_unknown_method_is_rejected():
    with pytest.raises(ValueError, match="got 'parameter'"):
        run_update(trpo, method="parameter")


def test_update_preserves_theta_after_skipped_or_non_finite_step():
    for rule, note in (
        (lambda L, rng: Step(L.theta, "no step"), "no step"),
        (lambda L, rng: Step(L.theta * np.nan), "non-finite step"),
    ):
        theta, result, *_ = run_update(rule)
        assert_array_equal(result.theta, theta)
        assert (result.kl, result.note) == (0, note)


def test_parameters_method_averages_one_step_per_fold():
    theta, result, policy, batch = run_update(partial(trpo, cg_stride=1), K=2, lengths=(9, 4, 7))
    first, second = [
        trpo(
            Surrogate(
                policy,
                theta,
                batch.select_trajectories(fold),
                result.estimate.A[batch.get_step_mask(fold)],
            ),
            np.random.default_rng(0),
            cg_stride=1,
        )
        for fold in partition_trajectories(3, 2)
    ]
    assert_allclose(result.theta, (first.theta + second.theta) / 2, atol=1e-14)


@given(st.integers(0, 1000), st.sampled_from([1, 2, 3, 6]), st.booleans())
def test_averaging_methods_are_equivalent_under_gradient_ascent_with_equal_folds(seed, K, discrete):
    first, second = (
        run_update(RULES["vpg"], K, seed=seed, discrete=discrete, method=method)[1].theta
        for method in ("parameters", "gradients")
    )
    assert_allclose(first, second, rtol=0, atol=1e-13)


@pytest.mark.parametrize("method", ["parameters", "gradients"])
def test_target_kl_sets_the_realized_kl(method):
    assert run_update(trpo, method=method, target_kl=0.01)[1].kl == pytest.approx(0.01, rel=0.01)


@pytest.mark.parametrize(("method", "tolerance"), [("parameters", 0.1), ("gradients", 1e-12)])
def test_logged_kl_matches_the_whole_batch(method, tolerance):
    rng = np.random.default_rng(0)
    policy, theta = make_random_policy(rng, discrete=False)
    batch = make_random_batch(rng, policy, theta, [DIAGNOSTIC_ROW_COUNT] * 3)
    updater = KFoldUpdater(policy, AdvantageEstimator(BASELINES["mlp"], 3, 0.9), trpo, method)
    update = updater.update_policy(theta, [BASELINES["mlp"].init(3, rng)] * 3, batch, rng)
    expected = policy(theta, batch.obs).kl(policy(update.theta, batch.obs)).mean()
    assert update.kl == pytest.approx(expected, rel=tolerance) and expected > 0


@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_float32_update_matches_float64(rule, discrete):
    rule = partial(rule, cg_iterations=3) if rule in (trpo, tnpg) else rule
    single, double = (
        run_update(rule, dtype=t, discrete=discrete)[1] for t in (np.float32, np.float64)
    )
    assert (single.theta.dtype, double.theta.dtype) == (np.float32, np.float64)
    assert_allclose(single.theta, double.theta, atol=1e-4)


def test_core_imports_no_environment_library():
    code = (
        "import sys, kfold_np.core.kfold, kfold_np.core.ppo, kfold_np.core.simple_baselines\n"
        "print({'gymnasium', 'mujoco', 'numpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT).strip() == b"{'numpy'}"
