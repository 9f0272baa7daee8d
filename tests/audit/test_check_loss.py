"""`check_loss` and `check_gaussian_loss`, through the NumPy interface."""

import json
import sys
from functools import partial

import numpy as np
import numpy_losses as losses
import pytest

from kfold_np import InputError, check_gaussian_loss, check_loss

check = partial(check_loss, framework="numpy")
check_pairs = partial(check, group_size=2)
KL, ENTROPY = {"kl_coefficient": 0.5}, {"entropy_coefficient": 0.5}
OFF_POLICY, BOOTSTRAP = {"off_policy": True}, {"bootstrap": True}

# Bugs reported in public training code, as name: (loss, options, expected verdict).
MISTAKES = {
    "length normalization": (losses.divide_by_length, {}, "biased"),
    "summed micro-batches": (partial(losses.accumulate_micro_batches, average=False), {}, "scaled"),
    "leave-one-out std of 0": (losses.divide_by_std_of_others, {"group_size": 4}, "biased"),
    "masked end token": (losses.mask_end_token, {}, "biased"),
    "broadcast": (losses.broadcast_returns, {}, "scaled"),
    "padding": (losses.include_padding, {}, "biased"),
    "tied groups dropped": (losses.drop_tied_groups_from_divisor, {}, "biased"),
    "baseline across prompts": (losses.subtract_mean_across_prompts, {}, "scaled"),
    "groups of one": (losses.zero_groups_of_one, {"group_size": 1}, "biased"),
    "no detach": (partial(losses.weight_by_sequence_ratio, detach=False), OFF_POLICY, "biased"),
    "token ratios": (losses.weight_by_token_ratio, OFF_POLICY, "biased"),
    "geometric mean ratio": (losses.weight_by_geometric_mean_ratio, OFF_POLICY, "biased"),
    "k1 loss": (partial(losses.add_kl_to_loss, estimator="k1"), KL, "biased"),
    "k3 loss": (partial(losses.add_kl_to_loss, estimator="k3"), KL, "biased"),
    "sampled entropy": (losses.add_sampled_entropy_to_loss, ENTROPY, "biased"),
    "no temperature": (losses.compute_rloo_gradient, {"temperature": 0.7}, "biased"),
    "full softmax": (losses.compute_rloo_gradient, {"top_k": 2}, "biased"),
    "no bootstrap": (losses.compute_rloo_gradient, BOOTSTRAP, "biased"),
    "wrong final value": (partial(losses.bootstrap_from_value, index=-2), BOOTSTRAP, "biased"),
    "bootstrap at termination": (
        partial(losses.bootstrap_from_value, only_truncated=False),
        BOOTSTRAP,
        "biased",
    ),
}
CORRECTIONS = {
    "all group sizes": (losses.compute_rloo_gradient, {"group_size": None}),
    "binary rewards": (losses.compute_rloo_gradient, {"binary_rewards": True}),
    "groups of one": (losses.compute_rloo_gradient, {"group_size": 1}),
    "averaged micro-batches": (partial(losses.accumulate_micro_batches, average=True), {}),
    "sequence ratio": (losses.weight_by_sequence_ratio, OFF_POLICY),
    "KL in the reward": (losses.add_kl_to_reward, KL),
    "entropy in the reward": (losses.add_entropy_to_reward, ENTROPY),
    "temperature": (losses.apply_temperature, {"temperature": 0.7}),
    "top 2": (partial(losses.renormalize_top_k, k=2), {"top_k": 2}),
    "top 50": (partial(losses.renormalize_top_k, k=50), {"top_k": 50}),
    "bootstrap": (losses.bootstrap_from_value, BOOTSTRAP),
}
OTHER_TARGETS = {
    "per-token KL": (partial(losses.add_kl_to_loss, estimator="k2"), KL),
    "per-token forward KL": (partial(losses.add_kl_to_loss, estimator="k3"), KL),
    "no KL term": (partial(losses.add_kl_to_loss, estimator="k1"), KL),
    "per-token entropy": (losses.add_analytic_entropy_to_loss, ENTROPY),
    "no entropy term": (losses.add_sampled_entropy_to_loss, ENTROPY),
    "per-token importance ratios": (losses.weight_by_token_ratio, OFF_POLICY),
    "no bootstrapping": (losses.compute_rloo_gradient, BOOTSTRAP),
    "bootstrapping": (losses.bootstrap_from_value, {}),
}


@pytest.mark.parametrize("name", MISTAKES)
@pytest.mark.slow
def test_known_loss_bug_is_detected(name):
    loss, options, verdict = MISTAKES[name]
    assert check_pairs(loss, **options).verdict == verdict


@pytest.mark.parametrize("name", CORRECTIONS)
@pytest.mark.slow
def test_corrected_loss_passes_exactly(name):
    loss, options = CORRECTIONS[name]
    result = check_pairs(loss, **options)
    assert (result.verdict, result.target, result.margin) == ("unbiased", "∇J", None), result


@pytest.mark.parametrize("name", OTHER_TARGETS)
@pytest.mark.slow
def test_result_reports_matching_alternative_target(name):
    loss, options = OTHER_TARGETS[name]
    result = check_pairs(loss, **options)
    assert (result.verdict, result.other_target) == ("biased", f"∇J with {name}")
    assert f'target="{name}"' in str(result)


def test_target_parameter_selects_variant():
    loss, options = OTHER_TARGETS["per-token KL"]
    result = check_pairs(loss, **options, target="per-token KL")
    assert (result.verdict, result.target) == ("unbiased", "∇J with per-token KL")


@pytest.mark.parametrize(
    ("temperature", "other_target"), [(0.7, None), (1, "a reference at temperature 1")]
)
def test_check_loss_accepts_all_options_together(temperature, other_target):
    def compute_gradient(batch):
        scaled = batch.logits / 0.7
        logits = np.where(scaled >= np.sort(scaled)[..., [-3]], scaled, -1e30)
        log_pi = losses.compute_log_probs(batch, logits)
        log_reference = losses.compute_log_probs(batch, batch.reference_logits / temperature)
        rewards = -0.5 * (log_pi - log_reference) - 0.2 * log_pi
        rewards[:, -1] += batch.values[:, -1] * batch.truncated
        ratio = np.exp(losses.sum_tokens(log_pi - batch.sampler_log_probs * batch.mask))
        weights = ratio * losses.compute_advantages(batch, rewards)
        return losses.compute_gradient(batch, weights, logits) / 0.7

    options = {"entropy_coefficient": 0.2, "temperature": 0.7, "top_k": 3}
    assert check_pairs(
        compute_gradient, **KL, **OFF_POLICY, **BOOTSTRAP, **options, target=other_target
    )


@pytest.mark.parametrize(
    ("loss", "options", "trend"),
    [
        (losses.divide_by_length, {}, "persists"),
        (losses.average_over_tokens, {}, "vanishes"),
        # Dividing by the group's standard deviation reweights the prompts.
        (losses.compute_grpo_gradient, {"binary_rewards": True}, "persists"),
    ],
)
@pytest.mark.slow
def test_bias_trend_over_group_sizes_matches_expected(loss, options, trend):
    result = check(loss, **options)
    assert (result.verdict, result.trend, max(result.angles)) == ("biased", trend, 64)


@pytest.mark.parametrize(("global_divisor", "verdict"), [(False, "biased"), (True, "unbiased")])
def test_reference_loss_detects_micro_batch_divisor(global_divisor, verdict):
    loss = partial(losses.average_over_tokens, micro_batch_count=2, global_divisor=global_divisor)
    assert check_pairs(loss, reference_loss=losses.average_over_tokens).verdict == verdict


def test_masking_long_responses_is_detected():
    def compute_gradient(batch):
        return losses.compute_rloo_gradient(batch) * (batch.mask.sum(1) <= 512)[:, None, None]

    assert check_pairs(compute_gradient).verdict == "biased"


@pytest.mark.slow
def test_stochastic_loss_result_has_confidence_interval():
    def drop_tokens(batch, rng):
        return (
            2
            * losses.compute_rloo_gradient(batch)
            * (rng.random(batch.mask.shape) < 0.5)[..., None]
        )

    result = check(drop_tokens, group_size=3)
    assert result.verdict == "unbiased"
    assert result.margin > 0


def test_batch_satisfies_documented_invariants():
    def validate_batch(batch):
        B, T, V = batch.logits.shape
        assert batch.reference_logits.shape == (B, T, V)
        assert batch.values.shape == (B, T + 1)
        assert batch.group.tolist() == sorted([*range(B // 2)] * 2)
        assert batch.mask[batch.truncated].all()
        assert not batch.rewards[~batch.mask].any()
        assert set(batch.rewards.sum(1)) <= {0, 1}
        assert np.allclose(losses.compute_log_ratios(batch), 0)
        return losses.compute_rloo_gradient(batch)

    assert check_pairs(validate_batch, binary_rewards=True)


def test_derivation_lists_gradient_of_each_batch():
    assert "Σ probability · gradient" in check_pairs(losses.divide_by_length).working()


def test_result_is_serializable_as_json():
    fields = json.loads(json.dumps(check_pairs(losses.divide_by_length).as_dict()))
    assert len(fields["counterexample"]["prompts"]) >= 2


@pytest.mark.parametrize(
    ("loss", "options", "message"),
    [
        (lambda batch: 1.0, {}, r"must return ∂loss/∂logits of shape \(4, 2, 3\)"),
        (lambda batch: batch.advantages, {}, "raised AttributeError"),
        (lambda batch: batch.logits / 0, {}, "non-finite"),
        (
            lambda batch: losses.compute_rloo_gradient(batch).reshape(-1, 2, 3),
            {},
            "no verdict.*long responses",
        ),
        (3, {}, "must be callable"),
        (losses.compute_rloo_gradient, {"framework": "tensorflow"}, "framework must be one of"),
        (losses.compute_rloo_gradient, {"group_size": 0}, "group_size must be"),
        (losses.compute_rloo_gradient, {"temperature": 0}, "temperature must be"),
        (losses.compute_rloo_gradient, {"top_k": 1}, "top_k must be"),
        (losses.compute_rloo_gradient, {"kl_coefficient": -1}, "kl_coefficient must be"),
        (losses.compute_rloo_gradient, {"target": "per-token KL"}, "target must be"),
        (
            losses.compute_rloo_gradient,
            {"target": "∇J", "reference_loss": losses.compute_rloo_gradient},
            "either target or",
        ),
    ],
)
def test_invalid_input_raises_input_error(loss, options, message):
    with pytest.raises(InputError, match=message):
        check_pairs(loss, **options)


def test_missing_framework_error_includes_framework_name(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match="requires the package torch"):
        check_loss(losses.compute_rloo_gradient)


@pytest.mark.parametrize("squash", ["clip", "tanh"])
@pytest.mark.parametrize(("field", "verdict"), [("samples", "unbiased"), ("actions", "biased")])
def test_gaussian_log_density_must_use_unsquashed_sample(squash, field, verdict):
    def compute_gradient(batch):
        return losses.compute_gaussian_gradient(batch, getattr(batch, field))

    assert check_gaussian_loss(compute_gradient, "numpy", squash).verdict == verdict


@pytest.mark.parametrize(("has_jacobian", "verdict"), [(True, "unbiased"), (False, "biased")])
def test_tanh_entropy_requires_jacobian(has_jacobian, verdict):
    def compute_gradient(batch):
        z = (batch.samples - batch.mean) / np.exp(batch.log_std)
        log_pi = -(z**2) / 2 - has_jacobian * np.log(1 - batch.actions**2)
        return losses.compute_gaussian_gradient(batch, batch.samples, -0.5 * log_pi)

    assert check_gaussian_loss(compute_gradient, "numpy", "tanh", 0.5).verdict == verdict


def test_quadrature_matches_pathwise_gradient():
    """dr/da = 1 − 4a for a in (−1, 1). The trapezoidal rule gives the expected gradient."""
    u = np.linspace(-1, 1, 20_001)
    z = (u - 0.3) / 0.8
    integrand = (1 - 4 * u) * np.exp(-(z**2) / 2) / (0.8 * np.sqrt(2 * np.pi))
    expected = np.trapezoid([integrand, integrand * 0.8 * z], u)
    assert check_gaussian_loss(lambda batch: np.tile(-expected / 2, (2, 1)), "numpy")
