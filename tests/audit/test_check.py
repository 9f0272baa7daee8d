"""`check_unbiased`, and the command `audit --estimator`."""

import csv
import json
import re
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import estimators
import numpy as np
import pytest
from estimators import (
    EXPECTED_VERDICTS,
    StateMeans,
    compute_returns_to_go,
    grpo,
    repeat_per_step,
    rloo,
    subtract_group_mean,
)
from helpers import BASELINES, ROOT, TWO_STATE

from kfold_np import InputError, check_unbiased
from kfold_np.audit import published
from kfold_np.audit.checker.benchmark_mdps import STOP_OR_GO, build_mdp_fields
from kfold_np.audit.checker.expectation import enumerate_batches
from kfold_np.core.returns import compute_gae, returns_to_go
from kfold_np.core.simple_baselines import ConstantBaseline
from kfold_np.utils.tables import format_markdown_table

if TYPE_CHECKING:
    from kfold_np.core.batch import Batch

check_pairs = partial(check_unbiased, trajectories=2)
check_one_problem = partial(check_unbiased, trajectories=2, mdp=STOP_OR_GO)
THREE_ARMS = build_mdp_fields(1, [(0.5, 0, None), (0.25, 1, None), (0.25, 4, None)])
FLAT = TWO_STATE | {"rewards": [[1, 1], [1, 1]], "terminal": [], "gamma": 1}


@pytest.mark.parametrize("name", EXPECTED_VERDICTS)
@pytest.mark.slow
def test_estimator_verdict_matches_expected(name):
    verdict, N = EXPECTED_VERDICTS[name]
    result = check_unbiased(getattr(estimators, name), trajectories=N)
    assert result.verdict == verdict, result
    assert bool(result) == (result.counterexample is None) == (verdict == "unbiased")


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("rloo", "unbiased"),
        ("subtract_group_mean", "scaled"),
        ("grpo", "biased"),
        ("divide_by_length", "biased"),
        ("clip_advantages", "biased"),
    ],
)
def test_published_estimator_verdict_matches_documentation(name, verdict):
    assert check_one_problem(getattr(published, name), gamma=0.9).verdict == verdict


def test_multiset_probabilities_equal_sums_over_permutations():
    groups = [np.array([0.2, 0.3, 0.5]), np.array([0.9, 0.1])]
    ordered, p = enumerate_batches(groups, 3, ordered=True)
    expected, inverse = np.unique(np.sort(ordered), axis=0, return_inverse=True)
    multisets, q = enumerate_batches(groups, 3, ordered=False)
    assert multisets.tolist() == expected.tolist()
    assert q == pytest.approx(np.bincount(inverse, p))


# Batch sizes


def divide_by_length(batch):
    return rloo(batch) / repeat_per_step(batch, batch.lengths)


def keep_first_step(batch):
    return rloo(batch) * (batch.t == 0)


def compare_in_groups_of_8(batch, bound=np.inf):
    R = np.clip(batch.total_rewards(), -bound, bound).reshape(-1, 8)
    return repeat_per_step(batch, (R - (R.sum(1, keepdims=True) - R) / 7).ravel())


def clip_at_three_std(A):
    return np.clip(A, -3 * A.std(), 3 * A.std())


def winsorize_advantages(A):
    count = len(A) // 10
    return np.clip(A, *np.sort(A)[[count, -1 - count]])


def keep_largest_8(A):
    return A * ((-np.abs(A)).argsort().argsort() < 8)


def standardize_large_batches(A):
    return A / (A.std() + 1e-8) if len(A) >= 16 else A


def whiten_returns(batch):
    G = compute_returns_to_go(batch)
    return (G - G.mean()) / (G.std() + 1e-8)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("f", "N", "verdict"),
    [
        (divide_by_length, 12, "biased"),
        (keep_first_step, 16, "biased"),
        (estimators.mask_steps_after_64, 16, "biased"),
        (rloo, 16, "unbiased"),
        (partial(compare_in_groups_of_8, bound=50), None, "biased"),
        (compare_in_groups_of_8, None, "unbiased"),
    ],
)
def test_every_mdp_is_checked_at_large_batch_size(f, N, verdict):
    result = check_unbiased(f, trajectories=N)
    assert (result.verdict, result.problems) == (verdict, 17)


@pytest.mark.slow
@pytest.mark.parametrize(
    "transform",
    [clip_at_three_std, winsorize_advantages, keep_largest_8, standardize_large_batches],
)
def test_bias_that_requires_large_batches_is_detected(transform):
    result = check_unbiased(lambda b: repeat_per_step(b, transform(rloo(b)[b.t == 0])))
    assert result.verdict == "biased"
    assert result.angles[8] == 0 < result.angles[64]


@pytest.mark.slow
def test_order_invariant_estimator_is_checked_exactly_up_to_batch_size_64():
    result = check_unbiased(rloo)
    assert (result.verdict, result.margin, result.trajectories[-1]) == ("unbiased", None, 64)


def test_order_dependent_estimator_is_sampled_at_large_batch_size():
    result = check_unbiased(estimators.subtract_running_mean, trajectories=16, mdp=STOP_OR_GO)
    assert result.verdict == "unbiased"
    assert "sampled" in str(result)


@pytest.mark.parametrize(
    ("f", "expected_angles", "trend"),
    [  # The angles at N = 2, 8, 16 and 64 come from an independent enumeration.
        (grpo, ["64", "33", "11", "0.6"], "vanishes"),
        (whiten_returns, ["105", "46", "13", "0.5"], "vanishes"),
        (estimators.divide_by_step_count, ["2.8", "0.8", "0.4", "0.1"], "vanishes"),
        (divide_by_length, ["9.3", "9.3", "9.3", "9.3"], "persists"),
    ],
)
@pytest.mark.slow
def test_bias_angles_by_batch_size_determine_trend(f, expected_angles, trend):
    result = check_unbiased(f, mdp=STOP_OR_GO)
    angles = [result.angles[N] for N in (2, 8, 16, 64)]
    assert [f"{x:.0f}" if x > 10 else f"{x:.1f}" for x in angles] == expected_angles
    assert result.trend == trend


@pytest.mark.slow
def test_unsupported_batch_sizes_are_skipped_with_note():
    result = check_unbiased(estimators.subtract_paired_return, mdp=THREE_ARMS)
    assert result.trajectories == [2, 4, 6, 8, 16, 64]
    assert "N = 3, 5 skipped" in str(result)


def test_requesting_unsupported_batch_size_raises_error():
    with pytest.raises(InputError, match="raised ValueError"):
        check_unbiased(estimators.subtract_paired_return, trajectories=3)


@pytest.mark.slow
def test_skipped_mdp_prevents_passing_result():
    def reject_long_episodes(batch):
        assert batch.lengths.max() < 1000
        return rloo(batch)

    with pytest.raises(InputError, match=r"no verdict: 1 of 17 .* \(long episodes\)"):
        check_pairs(reject_long_episodes)


def test_bias_is_reported_despite_skipped_mdp():
    result = check_pairs(lambda batch: np.exp(rloo(batch)))
    assert result.verdict == "biased"
    assert "non-finite" in str(result)


# Random estimators and binary rewards


def drop_tokens(batch, rng, weight=2):
    return rloo(batch) * weight * (rng.random(len(batch.t)) < 0.5)


def subtract_permuted_returns(batch, rng):
    R = batch.total_rewards()
    return repeat_per_step(batch, R - rng.permutation(R))


@pytest.mark.slow
def test_unbiased_random_estimator_passes_with_confidence_interval():
    result = check_unbiased(drop_tokens, mdp=STOP_OR_GO)
    assert result.verdict == "unbiased"
    assert "99.9% confidence" in str(result)


def test_confidence_interval_contains_scale_of_random_permutation_baseline():
    result = check_unbiased(subtract_permuted_returns, trajectories=3, mdp=STOP_OR_GO)
    assert result.verdict == "scaled"
    assert abs(result.scale - 2 / 3) < result.margin < 1 / 3


def test_random_estimator_with_9_degree_bias_is_detected():
    def compute_advantages(batch, rng):
        return drop_tokens(batch, rng) / repeat_per_step(batch, batch.lengths)

    assert check_unbiased(compute_advantages, trajectories=64, mdp=STOP_OR_GO).verdict == "biased"


def test_estimator_with_fixed_seed_has_no_verdict():
    with pytest.raises(InputError, match=r"no verdict.*parameter named rng"):
        check_one_problem(lambda batch: drop_tokens(batch, np.random.default_rng(0)))


@pytest.mark.parametrize(("binary_rewards", "verdict"), [(True, "unbiased"), (False, "biased")])
def test_binary_rewards_option_restricts_checked_mdps(binary_rewards, verdict):
    def compare_successes(batch):
        successes = 1.0 * (batch.total_rewards() == 1)
        return repeat_per_step(batch, successes - successes[::-1])

    assert check_pairs(compare_successes, binary_rewards=binary_rewards).verdict == verdict


@pytest.mark.slow
def test_mdp_dependent_scale_factor_is_reported():
    result = check_unbiased(grpo, trajectories=4, binary_rewards=True)
    assert result.verdict == "scaled"
    assert "reweights prompts" in str(result)


# Attributes and methods of the result


def test_group_mean_has_scale_n_minus_1_over_n():
    result = check_unbiased(subtract_group_mean, trajectories=3, mdp=STOP_OR_GO)
    assert (result.scale, result.angle) == (pytest.approx(2 / 3), 0)


def test_relative_variance_without_baseline_is_1():
    assert check_one_problem(compute_returns_to_go).variance == pytest.approx(1)


def test_grpo_statistics_match_closed_form():
    # ∇J = p (r − 5/4). GRPO's weight is ±1, so its expected gradient is p (P(R > R′) − P(R < R′)).
    p, result = np.array([0.5, 0.25, 0.25]), check_pairs(grpo, mdp=THREE_ARMS)
    truth, mean = p * [-1.25, -0.25, 2.75], p * [-0.5, 0.25, 0.75]
    cosine = mean @ truth / np.linalg.norm(mean) / np.linalg.norm(truth)
    assert result.scale == pytest.approx(mean @ truth / (truth @ truth))
    assert result.angle == pytest.approx(np.degrees(np.arccos(cosine)))


def test_derivation_lists_weights_of_each_batch():
    assert "[-1 1]" in check_pairs(grpo, mdp=THREE_ARMS).working()


def test_summary_does_not_depend_on_reward_units():
    rescaled = STOP_OR_GO | {"rewards": (1000 * np.array(STOP_OR_GO["rewards"])).tolist()}
    assert str(check_pairs(grpo, mdp=rescaled)) == str(check_one_problem(grpo))


@pytest.mark.parametrize(
    ("name", "N"), [("grpo", 2), ("subtract_group_mean", 2), ("mask_long_responses", 2)]
)
@pytest.mark.slow
def test_counterexample_file_reproduces_statistics(name, N, cli):
    expected = check_unbiased(getattr(estimators, name), trajectories=N)
    Path("mdp.json").write_text(json.dumps(expected.counterexample))
    status, out, err = cli(
        "audit", "--mdp", "mdp.json", "--estimator", f"estimators:{name}", "--json"
    )
    assert status == 0, err
    actual = json.loads(out)
    assert [actual[key] for key in ("verdict", "angle", "scale")] == [
        expected.verdict,
        expected.angle,
        expected.scale,
    ]


def test_counterexample_with_64_trajectories_is_accepted(cli):
    Path("mdp.json").write_text(json.dumps(STOP_OR_GO | {"trajectories": 64}))
    out = cli("audit", "--mdp", "mdp.json", "--estimator", "estimators:grpo")[1]
    assert out.startswith('biased: on the problem "the given MDP" at N = 64')


def test_single_degree_of_freedom_is_reported():
    two_arms = build_mdp_fields(1, [(0.25, 1, None), (0.75, 0, None)])
    result = check_unbiased(grpo, trajectories=3, mdp=two_arms)
    assert result.verdict == "scaled"
    assert "one degree of freedom" in str(result)


@pytest.mark.parametrize(
    ("f", "verdict"), [(rloo, "unbiased"), (estimators.subtract_action, "biased")]
)
def test_zero_true_gradient_is_handled(f, verdict):
    assert check_pairs(f, mdp=FLAT).verdict == verdict


def test_large_constant_baseline_is_unbiased():
    assert check_pairs(lambda batch: compute_returns_to_go(batch) - 1e6)


def test_near_zero_scale_factor_has_scaled_verdict():
    assert check_one_problem(lambda batch: 1e-12 * compute_returns_to_go(batch)).verdict == "scaled"


def test_weights_dominated_by_rounding_error_have_no_verdict():
    with pytest.raises(InputError, match="could hide any bias"):
        check_pairs(lambda batch: np.full(len(batch.t), 1e15))


# Discounting


def discount_returns(batch, *, gamma):
    return returns_to_go(batch.rewards, batch.lengths, gamma)


def shift_done_flags(batch, *, gamma):
    """Shift each episode boundary forward by one step."""
    ends = np.minimum(batch.lengths.cumsum() + 1, len(batch.t))
    return returns_to_go(batch.rewards, np.diff(ends, prepend=0), gamma)


def continue_across_truncations(batch, *, gamma):
    """Only a termination resets the return."""
    ends = np.append(batch.lengths.cumsum()[batch.terminated], len(batch.t))
    return returns_to_go(batch.rewards, np.diff(ends, prepend=0), gamma)


@pytest.mark.parametrize(
    ("f", "gamma", "target"),
    [
        (discount_returns, 0.9, "∇J without γ^t"),
        (estimators.compute_float32_gae, 0.9, "∇J"),
        (estimators.compute_float32_gae, 0.999, "∇J"),
    ],
)
@pytest.mark.slow
def test_result_names_discounted_target(f, gamma, target):
    result = check_pairs(f, gamma)
    assert (result.verdict, result.target) == ("unbiased", target)
    assert ("omits the weight γ^t" in str(result)) == (target != "∇J")


@pytest.mark.parametrize(
    "f",
    [
        compute_returns_to_go,
        estimators.sum_across_episode_boundaries,
        shift_done_flags,
        continue_across_truncations,
    ],
)
@pytest.mark.slow
def test_incorrect_discounted_return_is_biased(f):
    assert check_pairs(f, 0.9).verdict == "biased"


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.slow
def test_counterexample_fails_for_both_targets(weighted):
    def compute_advantages(batch):
        V = estimators.predict_values(batch.obs)
        return compute_gae(batch.rewards, V, 0, batch.lengths, 0.9, 0.95)

    mdp = check_pairs(compute_advantages, 0.9).counterexample | {"discount_weighting": weighted}
    assert check_unbiased(compute_advantages, mdp=mdp).verdict == "biased"


def test_same_target_gradient_must_match_on_every_mdp():
    def mix_targets(batch):
        weights = 0.9**batch.t if batch.obs.shape[1] == 2 else 1
        return discount_returns(batch, gamma=0.9) * weights

    counterexample = check_pairs(mix_targets, 0.9).counterexample
    assert check_unbiased(mix_targets, mdp=counterexample).verdict == "biased"


# Accepted types and signatures of the estimator


class Tensor:
    """A stub of a PyTorch tensor with requires_grad=True."""

    def __init__(self, x):
        self.tolist = x.tolist

    def __array__(self, *_, **__):
        raise RuntimeError("call detach first")


def annotate_with_undefined_name(batch: Batch):
    return rloo(batch)


@pytest.mark.parametrize(
    "f",
    [
        annotate_with_undefined_name,
        lambda steps: rloo(steps),
        lambda batch=None: rloo(batch),
        lambda *args: rloo(*args),
        lambda batch: Tensor(rloo(batch)),
    ],
)
def test_estimator_is_recognized_with_any_signature(f):
    assert check_one_problem(f).variance == check_one_problem(rloo).variance


class MinimumRowsRegressor(StateMeans):
    def fit(self, X, y):
        assert len(y) >= 10
        super().fit(X, y)


@pytest.mark.parametrize(
    "baseline",
    [
        BASELINES["mlp"],
        ConstantBaseline,
        StateMeans(),
        partial(StateMeans),
        lambda: MinimumRowsRegressor(),
        lambda horizon: StateMeans(),
        lambda alpha=1.0: StateMeans(),
    ],
)
def test_baseline_or_factory_is_cross_fitted(baseline):
    result = check_unbiased(baseline, gamma=0.9, mdp=STOP_OR_GO)
    assert (result.verdict, result.target, result.trajectories) == ("unbiased", "∇J", [2, 3])
    assert result.variance != pytest.approx(1)


@pytest.mark.slow
def test_regressor_with_cross_row_dependence_is_biased():
    class RescalingRegressor(StateMeans):
        def predict(self, X):
            return super().predict(X) * (1 + X[:, -1].max())

    assert check_unbiased(RescalingRegressor).verdict == "biased"


def modify_batch(batch):
    batch.rewards[:] -= 1
    return compute_returns_to_go(batch)


def subtract_previous_batch_mean(batch, previous=[0.0]):  # noqa: B006
    b, previous[0] = previous[0], batch.total_rewards().mean()
    return compute_returns_to_go(batch) - b


UNDECLARED_RNG = np.random.default_rng(0)


class SharedStateBaseline(ConstantBaseline):
    def fit(self, state, obs, t, G):
        self.b = G.mean()
        return state

    def predict(self, state, obs, t):
        return np.full(len(t), self.b)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda batch: batch.total_rewards(), r"returned shape \(2,\), expected \(\d,\)"),
        (lambda batch: rloo(batch)[:, None], "returned shape"),
        (lambda batch: None, "returned shape"),
        (lambda batch: (rloo(batch), "extra"), "returned tuple, expected numbers"),
        (lambda batch: rloo(batch) / batch.total_rewards().std(), "non-finite value, nan"),
        (lambda batch: batch.values, "raised AttributeError"),
        (lambda batch, critic: 0, "requires the parameter 'critic'"),
        (modify_batch, "modified batch.rewards"),
        (subtract_previous_batch_mean, "random or stateful"),
        (lambda batch: drop_tokens(batch, UNDECLARED_RNG), "random or stateful"),
        (SharedStateBaseline, "folds would share"),
        (3, "expected fit and predict"),
    ],
)
def test_invalid_estimator_raises_input_error(f, message):
    with pytest.raises(InputError, match=message):
        check_one_problem(f)


# The command and the documentation


def test_command_prints_counterexample_that_exact_audit_reads(cli):
    out = cli("audit", "--estimator", "estimators:grpo", "--trajectories", 2)[1]
    Path("mdp.json").write_text(out.splitlines()[-1])
    assert "batches of 2" in cli("audit", "--mdp", "mdp.json", "--workers", 1)[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--estimator estimators:missing", "cannot import"),
        ("--estimator rloo", "rloo"),
        ("--estimator estimators:rloo --K 3", "--K"),
        ("--estimator estimators:rloo --gamma 2", "--gamma must be"),
        ("--estimator estimators:rloo --trajectories 65", "--trajectories"),
        ("run --estimator estimators:rloo", "--estimator"),
    ],
)
def test_invalid_flag_exits_with_status_2(cli, arguments, message):
    status, _, err = cli("audit", *arguments.split())
    assert (status, message in err) == (2, True), err


@pytest.mark.slow
def test_checks_require_only_numpy():
    code = (
        "import sys;"
        "sys.modules.update(dict.fromkeys(['scipy', 'gymnasium', 'mujoco', 'torch', 'jax']));"
        "from kfold_np import check_loss, check_unbiased;"
        "check_unbiased(lambda batch: batch.rewards, trajectories=2);"
        "check_loss(lambda batch: batch.logits, 'numpy', 1)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "function"),
    [
        ("README.md", "check_unbiased"),
        ("docs/check.md", "check_unbiased"),
        ("docs/check.md", "check_loss"),
    ],
)
def test_documentation_shows_actual_output(path, function, capsys):
    if function == "check_loss":
        pytest.importorskip("torch")
    page = (ROOT / path).read_text("utf-8")
    # The fence `py` marks an example that requires PyTorch, which test_docs.py does not run.
    examples = re.findall(r"(?s)```py(?:thon)?\n(.*?)```", page)
    exec(next(code for code in examples if f"print({function}(" in code), {})
    assert f"```\n{capsys.readouterr().out}```" in page


def test_documentation_matches_stored_library_comparison_table():
    with (ROOT / "benchmarks" / "results" / "peer_check.csv").open(encoding="utf-8") as file:
        table = format_markdown_table(list(csv.reader(file)))
    assert table in (ROOT / "docs" / "check.md").read_text("utf-8")
