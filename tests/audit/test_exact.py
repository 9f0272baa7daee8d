import json
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from helpers import TWO_STATE, make_random_batch, make_random_policy, rngs
from hypothesis import given
from numpy.testing import assert_allclose

from kfold_np.audit import published
from kfold_np.audit.enumeration import (
    check_enumeration_size,
    count_trajectories,
    enumerate_trajectories,
)
from kfold_np.audit.exact import audit_mdp, build_estimators
from kfold_np.audit.mdp import BUILT_IN, make_mdp
from kfold_np.audit.moments import compute_gradients
from kfold_np.core.crossfit import AdvantageEstimator
from kfold_np.core.simple_baselines import ConstantBaseline

TRUE_GRADIENT = [0.1575, -0.1575, -0.476, 0.476]
SAME_BATCH_MEAN = [
    0.16251582764543807,
    -0.16251582764543807,
    -0.3242261189174107,
    0.3242261189174107,
]
UNBIASED = [
    "no-baseline",
    "constant",
    "optimal-constant",
    "per-parameter-optimal",
    "true-value",
    "stale",
    "rloo",
]
CHAIN = {  # Action 0 terminates the episode, and action 1 continues it.
    "start": [1],
    "transitions": [[[1], [1]]],
    "rewards": [[1, 2]],
    "terminal": [[0, 0]],
    "policy": [[0.1, 0.9]],
}

STATE_MEANS_SOURCE = """
class StateMeans:
    def fit(self, X, y):
        self.means = y @ X[:, :-1] / X[:, :-1].sum(0).clip(min=1)

    def predict(self, X):
        return X[:, :-1] @ self.means
"""


@pytest.mark.slow
def test_audit_matches_rational_arithmetic(cli):
    Path("mdp.json").write_text(json.dumps(TWO_STATE))
    result = json.loads(
        cli("audit", "--mdp", "mdp.json", "--trajectories", 4, "--K", 2, "--json")[1]
    )
    assert_allclose(result["true_gradient"], TRUE_GRADIENT, rtol=0, atol=1e-10)
    for name, mean, variance in (
        ("no-baseline", TRUE_GRADIENT, 8.390083875),
        ("k-fold", TRUE_GRADIENT, 1.325350450869751),
        ("same-batch", SAME_BATCH_MEAN, 0.45029318637098487),
    ):
        actual = result["estimators"][name]
        assert_allclose(
            [*actual["mean"], actual["variance"]], [*mean, variance], rtol=0, atol=1e-10
        )


@pytest.fixture(scope="module")
def built_in_estimators():
    return audit_mdp(make_mdp(BUILT_IN), N=3)["estimators"]


@pytest.mark.slow
def test_only_fixed_or_held_out_baselines_are_unbiased(built_in_estimators):
    for name, entry in built_in_estimators.items():
        is_unbiased = name in UNBIASED or "k-fold" in name
        assert entry["bias"] < 1e-12 if is_unbiased else entry["bias"] > 1e-3, name


@pytest.mark.slow
def test_optimal_constants_have_lowest_variance(built_in_estimators):
    variances = [built_in_estimators[name]["variance"] for name in UNBIASED[:4]]
    assert variances == sorted(variances, reverse=True)


@pytest.mark.slow
def test_merging_equivalent_batches_preserves_moments():
    mdp = make_mdp(BUILT_IN | {"start": [0, 1]})
    trajectories = enumerate_trajectories(mdp, last_states=False)
    batches, p = trajectories.enumerate_batches(4)
    rows, truth = audit_mdp(mdp, 4, 3)["estimators"], mdp.true_gradient()
    for name, row in build_estimators(mdp, 4, 3).items():
        g = compute_gradients(trajectories, row.advantages, batches)
        assert rows[name]["mse"] == pytest.approx(p @ ((g - truth) ** 2).sum(1), abs=1e-12), name
        assert_allclose(rows[name]["mean"], p @ g, atol=1e-12)


@pytest.mark.parametrize(
    "change",
    [
        {"policy": [[1, 0], [0.2, 0.8]]},
        {"horizon": 1, "terminal": []},
        {"gamma": 0},
        {"rewards": [[0, 0], [0, 0]]},
        {"transitions": [[[1, 0], [0, 1]], [[0, 0], [0, 1]]]},
        {
            "start": [1],
            "transitions": [[[1]] * 3],
            "rewards": [[1, 2, 4]],
            "terminal": [[0, 2]],
            "policy": [[0.2, 0.3, 0.5]],
        },
        {"policy": [[1, 0], [0, 1]], "start": [0, 1], "horizon": 300},
    ],
)
@pytest.mark.slow
def test_unbiased_estimators_match_true_gradient_on_degenerate_mdp(change):
    result = audit_mdp(make_mdp(TWO_STATE | change), N=2)
    json.dumps(result, allow_nan=False)
    for name in (*UNBIASED, "k-fold"):
        assert_allclose(result["estimators"][name]["mean"], result["true_gradient"], atol=1e-10)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"start": [0.5, 0.4]}, "start sums to 0.9"),
        ({"policy": [[0.6, 0.4], [1.2, -0.2]]}, "policy[1] has a negative"),
        ({"transitions": [[[1, 0], [1, 1]], [[1, 0], [1, 0]]]}, "transitions[0][1] sums to 2"),
        ({"rewards": [[1, 2], [3]]}, "rewards must be finite numbers of shape [2][2]"),
        ({"rewards": [[1, 2], [3, None]]}, "rewards must be"),
        ({"terminal": [[2, 0]]}, "terminal has [2, 0]"),
        ({"terminal": [[-1, 0]]}, "terminal has [-1, 0]"),
        ({"horizon": 1.5}, "horizon must be"),
        ({"gamma": 2}, "gamma must be"),
        ({"gamma": ...}, "gamma is missing"),
        ({"horizon": 3}, "26 trajectories make 456,976 batches"),
        ({"horizon": 1000}, "over 10^"),
        (CHAIN | {"horizon": 400, "trajectories": 2}, "160,801 batches of 2 with 64,"),
        ({"trajectories": 0}, "trajectories must be"),
    ],
)
def test_invalid_mdp_error_names_cause(cli, change, message):
    fields = {name: value for name, value in (TWO_STATE | change).items() if value is not ...}
    Path("mdp.json").write_text(json.dumps(fields))
    status, _, err = cli("audit", "--mdp", "mdp.json")
    assert (status, message in err) == (2, True), err


def test_size_limit_accepts_161_051_batches():
    mdp = make_mdp(TWO_STATE)
    check_enumeration_size(mdp, 5, last_states=False)
    assert len(enumerate_trajectories(mdp, last_states=False).enumerate_batches(5)[1]) == 161_051


def test_table_has_a_label_for_each_estimator(cli):
    out = cli("audit", "--trajectories", 2, "--workers", 1)[1]
    assert all(x in out for x in ("K-fold, K = 2 (leave-one-out)", "same-batch", "GAE", "true V"))
    assert all(x in out for x in ("RLOO", "Dr. GRPO", "by the std", "by length", "clipped"))


@pytest.mark.parametrize("last_states", [False, True])
@pytest.mark.parametrize("horizon", [1, 2, 4])
def test_trajectory_count_matches_enumeration(horizon, last_states):
    mdp = make_mdp(TWO_STATE | {"horizon": horizon})
    enumerated = enumerate_trajectories(mdp, last_states)
    assert count_trajectories(mdp, last_states) == (len(enumerated.p), enumerated.lengths.mean())
    assert enumerated.p.sum() == pytest.approx(1)


def test_enumerated_batch_records_termination_flags():
    trajectories = enumerate_trajectories(make_mdp(TWO_STATE | {"horizon": 1}))
    batch = trajectories.build_batch(np.arange(len(trajectories.p)))
    assert (batch.terminated == (batch.obs[:, 1] == 1) & (batch.actions == 0)).all()
    # Truncated in state 0: 0.75 (0.6 · 0.75 + 0.4 · 0.25). Terminated, in state 1: 0.25 · 0.2.
    assert_allclose(trajectories.p * ~batch.terminated @ batch.last_obs, [0.4125, 0.5375])
    assert_allclose(trajectories.p * batch.terminated @ batch.last_obs, [0, 0.05])


def test_progress_line_appears_after_delay(cli, monkeypatch):
    monkeypatch.setattr("kfold_np.cli.audit.perf_counter", count(0, 5).__next__)
    assert "%" in cli("audit", "--trajectories", 2, "--workers", 1)[1].splitlines()[0]


def test_regressor_plugin_matches_tabular_baseline(cli, monkeypatch):
    Path("state_means.py").write_text(STATE_MEANS_SOURCE)
    monkeypatch.syspath_prepend(Path.cwd())
    Path("mdp.json").write_text(json.dumps(TWO_STATE))
    argv = "audit", "--mdp", "mdp.json", "--trajectories", 2, "--workers", 1, "--json"
    expected = json.loads(cli(*argv)[1])["estimators"]
    actual = json.loads(cli(*argv, "--baseline", "state_means:StateMeans")[1])["estimators"]
    assert list(actual)[-2:] == ["k-fold", "same-batch"]
    for name in actual:
        assert_allclose(
            [*actual[name]["mean"], actual[name]["mse"]],
            [*expected[name]["mean"], expected[name]["mse"]],
        )


@given(rngs)
def test_rloo_equals_leave_one_out_constant_baseline(rng):
    N, (policy, theta) = rng.integers(2, 7), make_random_policy(rng, discrete=True)
    batch = make_random_batch(rng, policy, theta, rng.integers(1, 5, N))
    R = [batch.select_trajectories(np.arange(N) == i).rewards for i in range(N)]
    R = np.array([r @ 0.9 ** np.arange(len(r)) for r in R])
    one_step_each = replace(make_random_batch(rng, policy, theta, [1] * N), rewards=R)
    kfold = AdvantageEstimator(ConstantBaseline(), K=N, gamma=1).cross_fit([{}] * N, one_step_each)
    assert_allclose(published.rloo(batch, gamma=0.9), kfold.A.repeat(batch.lengths))


@given(rngs)
def test_group_mean_equals_scaled_rloo(rng):
    N, (policy, theta) = rng.integers(2, 7), make_random_policy(rng, discrete=True)
    batch = make_random_batch(rng, policy, theta, rng.integers(1, 5, N))
    expected = (N - 1) / N * published.rloo(batch, gamma=0.9)
    assert_allclose(published.subtract_group_mean(batch, gamma=0.9), expected)
