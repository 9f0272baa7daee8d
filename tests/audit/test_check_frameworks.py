"""`check_loss` with PyTorch and JAX. Each verdict is derived in the loss's docstring.

ψ is a token's score, ρ an importance ratio, and Δ = log(π/π_ref).
"""

import numpy as np
import pytest

from kfold_np import InputError, check_gaussian_loss, check_loss

pytestmark = pytest.mark.slow
TORCH_LOSSES = {}


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


def expect_verdict(verdict, **options):
    def register_loss(loss):
        TORCH_LOSSES[loss.__name__] = loss, verdict, options
        return loss

    return register_loss


def select_log_probs(batch, logits=None):
    log_probs = (batch.logits if logits is None else logits).log_softmax(-1)
    return log_probs.gather(-1, batch.actions[..., None])[..., 0] * batch.mask


def compute_reverse_cumsum(x):
    return x.flip(1).cumsum(1).flip(1)


def compute_group_returns(batch):
    return batch.rewards.sum(1).reshape(int(batch.group.max()) + 1, -1)


def compute_advantages(batch):
    R = compute_group_returns(batch)
    return (R - (R.sum(1, keepdim=True) - R) / (R.shape[1] - 1)).reshape(-1, 1)


def compute_surrogate(batch, weights, logits=None):
    return -(weights.detach() * select_log_probs(batch, logits)).sum(1).mean()


def compute_log_ratios(batch):
    return select_log_probs(batch) - batch.sampler_log_probs * batch.mask


def compute_kl_per_state(batch):
    log_pi = batch.logits.log_softmax(-1)
    return (log_pi.exp() * (log_pi - batch.reference_logits.log_softmax(-1))).sum(-1) * batch.mask


def compute_clipped_loss(batch, ratio):
    A = compute_advantages(batch)
    return (
        -((ratio * A).minimum(ratio.clamp(0.8, 1.2) * A) * batch.mask[:, : ratio.shape[1]])
        .sum(1)
        .mean()
    )


def compute_td_errors(batch):
    has_next = batch.mask.roll(-1, 1)
    has_next[:, -1] = batch.truncated
    return (batch.rewards + batch.values[:, 1:] * has_next - batch.values[:, :-1]) * batch.mask


@expect_verdict("unbiased")
def clip_on_policy_ratio(batch):
    """ρ = 1, so the clip is inactive and ∇ρ = ψ."""
    return compute_clipped_loss(batch, compute_log_ratios(batch).exp())


@expect_verdict("biased", off_policy=True)
def clip_off_policy_ratio(batch):
    """The sequence ratio is exact, but the clip removes the gradient of some sequences."""
    return compute_clipped_loss(batch, compute_log_ratios(batch).sum(1, keepdim=True).exp())


@expect_verdict("unbiased", off_policy=True)
def weight_rewards_per_decision(batch):
    """E[rₜ Π_{u ≤ t} ρᵤ] under the sampling policy equals E[rₜ] under π, for every π."""
    return -(compute_log_ratios(batch).cumsum(1).exp() * batch.rewards).sum(1).mean()


@expect_verdict("biased", off_policy=True)
def weight_returns_by_prefix_ratio(batch):
    """The later actions, on which the return depends, are not reweighted."""
    ratios = compute_log_ratios(batch).cumsum(1).exp()
    return compute_surrogate(batch, ratios * compute_reverse_cumsum(batch.rewards))


@expect_verdict("biased", off_policy=True)
def truncate_ratio_at_five(batch):
    """A sequence with ρ > 5 is underweighted."""
    ratio = compute_log_ratios(batch).sum(1, keepdim=True).exp().clamp(max=5)
    return compute_surrogate(batch, ratio * compute_advantages(batch))


@expect_verdict("unbiased", kl_coefficient=0.1)
def add_analytic_kl_with_score_term(batch):
    """∇E Σ KLₜ = E Σ ∇KLₜ + E Σ ψₜ Σ_{u > t} KLᵤ, and both terms are present."""
    kl = compute_kl_per_state(batch)
    weights = compute_advantages(batch) - 0.1 * (compute_reverse_cumsum(kl) - kl)
    return compute_surrogate(batch, weights) + 0.1 * kl.sum(1).mean()


@expect_verdict("biased", kl_coefficient=0.1)
def add_analytic_kl_to_reward(batch):
    """The gradient includes the score-function term, but omits E Σ ∇KLₜ."""
    return compute_surrogate(
        batch, compute_reverse_cumsum(batch.rewards - 0.1 * compute_kl_per_state(batch))
    )


@expect_verdict("unbiased", kl_coefficient=0.1)
def add_squared_sequence_log_ratio(batch):
    """∇(ΣΔ)²/2 = ΣΔ Σψ, which is the score-function gradient of the sequence KL."""
    delta = (select_log_probs(batch) - select_log_probs(batch, batch.reference_logits)).sum(1)
    return compute_surrogate(batch, compute_advantages(batch)) + 0.1 * (delta**2 / 2).mean()


@expect_verdict("biased", kl_coefficient=0.1)
def add_k3_to_reward(batch):
    """E[k3] = E[Δ], but k3 adds E[(π_ref/π) ψ] = E_ref ψ ≠ 0 to the gradient."""
    delta = select_log_probs(batch) - select_log_probs(batch, batch.reference_logits)
    return compute_surrogate(
        batch, compute_reverse_cumsum(batch.rewards - 0.1 * ((-delta).exp() + delta - 1))
    )


@expect_verdict("unbiased", entropy_coefficient=0.05)
def keep_gradient_of_entropy_reward(batch):
    """∇[(R − α L/2) L] = (R − α L) ∇L, for the sequence's log-probability L."""
    L = select_log_probs(batch).sum(1)
    return -((batch.rewards.sum(1) - 0.05 * L / 2) * L).mean()


@expect_verdict("biased", entropy_coefficient=0.05)
def omit_detach_of_entropy_reward(batch):
    """∇[(R − α L) L] = (R − 2α L) ∇L, which doubles the entropy term."""
    L = select_log_probs(batch).sum(1)
    return -((batch.rewards.sum(1) - 0.05 * L) * L).mean()


@expect_verdict("unbiased", bootstrap=True)
def sum_td_errors(batch):
    """The TD errors telescope to G + V(final state) − V(sₜ)."""
    return compute_surrogate(batch, compute_reverse_cumsum(compute_td_errors(batch)))


@expect_verdict("biased", bootstrap=True)
def use_one_step_td_error(batch):
    """The inexact V(sₜ₊₁) replaces the later rewards."""
    return compute_surrogate(batch, compute_td_errors(batch))


@expect_verdict("unbiased", temperature=1.5)
def divide_logits_in_place(batch):
    """Dividing `batch.logits` by the temperature gives the sampling policy's log π."""
    return compute_surrogate(batch, compute_advantages(batch), batch.logits.div_(1.5))


@expect_verdict("biased", temperature=1.5)
def divide_log_probs_by_temperature(batch):
    """The softmax is normalized at temperature 1, so E[ψ] ≠ 0."""
    return compute_surrogate(batch, compute_reverse_cumsum(batch.rewards)) / 1.5


@expect_verdict("unbiased", top_k=4)
def mask_logits_outside_top_k(batch):
    """Masking the logits gives the log-probabilities of the top-k policy."""
    is_excluded = batch.logits < batch.logits.topk(4).values[..., -1:]
    logits = batch.logits.masked_fill(is_excluded, -1e9)
    return compute_surrogate(batch, compute_advantages(batch), logits)


@expect_verdict("unbiased")
def subtract_max_return_of_other_prompt(batch):
    """The baseline uses another prompt's returns, which are independent of sequence i."""
    R = compute_group_returns(batch)
    return compute_surrogate(batch, (R - R.amax(1, keepdim=True).roll(1, 0)).reshape(-1, 1))


@expect_verdict("unbiased")
def skip_batch_without_advantages(batch):
    """Where all advantages are 0, the gradient is 0 in either branch."""
    A = compute_advantages(batch)
    return compute_surrogate(batch, A) if A.any() else A.new_zeros(())


@expect_verdict("biased")
def halve_negative_advantages(batch):
    """The weight of sequence i is nonlinear in its return Rᵢ."""
    A = compute_advantages(batch)
    return compute_surrogate(batch, A.maximum(A / 2))


@expect_verdict("biased")
def use_logits_as_log_probs(batch):
    """The score omits the softmax term −π, so E[ψ] ≠ 0."""
    logits = batch.logits.gather(-1, batch.actions[..., None])[..., 0]
    return -(compute_reverse_cumsum(batch.rewards) * logits * batch.mask).sum(1).mean()


@pytest.mark.parametrize("name", TORCH_LOSSES)
def test_torch_loss_verdict_matches_expected(name, torch):
    loss, verdict, options = TORCH_LOSSES[name]
    result = check_loss(loss, group_size=2, **options)
    assert result.verdict == verdict, result


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_torch_loss_supports_float32_and_float64(dtype, torch):
    def compute_loss(batch):
        identity = torch.eye(len(batch.group), dtype=getattr(torch, dtype))
        return compute_surrogate(batch, identity @ compute_advantages(batch))

    assert check_loss(compute_loss, group_size=2)


def test_torch_loss_must_be_scalar(torch):
    with pytest.raises(InputError, match="expected a scalar loss"):
        check_loss(select_log_probs)


@pytest.mark.parametrize(("field", "verdict"), [("samples", "unbiased"), ("actions", "biased")])
def test_torch_gaussian_loss_is_differentiated(field, verdict, torch):
    def compute_loss(batch):
        policy = torch.distributions.Normal(batch.mean, batch.log_std.exp())
        return -(batch.rewards * policy.log_prob(getattr(batch, field))).mean()

    assert check_gaussian_loss(compute_loss).verdict == verdict


def compute_jax_log_probs(jax, batch):
    log_probs = jax.nn.log_softmax(batch.logits)
    return jax.numpy.take_along_axis(log_probs, batch.actions[..., None], -1)[..., 0] * batch.mask


@pytest.mark.parametrize(("detach", "verdict"), [(True, "unbiased"), (False, "biased")])
def test_jax_loss_requires_stop_gradient(detach, verdict, jax):
    def compute_loss(batch):
        log_prob = compute_jax_log_probs(jax, batch).sum(1)
        ratio = jax.numpy.exp(log_prob - (batch.sampler_log_probs * batch.mask).sum(1))
        ratio = jax.lax.stop_gradient(ratio) if detach else ratio
        return -(ratio * batch.rewards.sum(1) * log_prob).mean()

    assert check_loss(compute_loss, "jax", group_size=2, off_policy=True).verdict == verdict


def test_jax_loss_may_require_concrete_values(jax):
    def compute_loss(batch):
        R = np.asarray(batch.rewards).sum(1)
        return -(R * compute_jax_log_probs(jax, batch).sum(1)).mean()

    assert check_loss(compute_loss, "jax", group_size=1)
