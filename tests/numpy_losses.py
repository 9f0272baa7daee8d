"""Gradients of losses for `check_loss(framework="numpy")`, derived by hand.

Each is −(1/B) Σ w ∇log π(a) for some token weights w (B, T).
"""

import numpy as np


def compute_log_softmax(logits):
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)


def compute_log_probs(batch, logits=None):
    log_probs = compute_log_softmax(batch.logits if logits is None else logits)
    return np.take_along_axis(log_probs, batch.actions[..., None], -1)[..., 0] * batch.mask


def compute_gradient(batch, weights, logits=None, mask=None):
    probabilities = np.exp(compute_log_softmax(batch.logits if logits is None else logits))
    scores = (np.arange(probabilities.shape[-1]) == batch.actions[..., None]) - probabilities
    return -(weights * (batch.mask if mask is None else mask))[..., None] * scores / len(scores)


def sum_tokens(x):
    return x.sum(1, keepdims=True)


def compute_group_returns(batch, extra_rewards=0):
    """Return R with one row for each prompt."""
    return (batch.rewards + extra_rewards).sum(1).reshape(batch.group[-1] + 1, -1)


def compute_advantages(batch, extra_rewards=0):
    """Return leave-one-out advantages per prompt, shape (B, 1). Group size 1 has no baseline."""
    R = compute_group_returns(batch, extra_rewards)
    return (R - (sum_tokens(R) - R) / max(R.shape[1] - 1, 1)).reshape(-1, 1)


def compute_log_ratios(batch):
    return compute_log_probs(batch) - batch.sampler_log_probs * batch.mask


def compute_reference_log_ratios(batch):
    return compute_log_probs(batch) - compute_log_probs(batch, batch.reference_logits)


def compute_rloo_gradient(batch):
    return compute_gradient(batch, compute_advantages(batch))


def compute_grpo_gradient(batch):
    R = compute_group_returns(batch)
    A = (R - R.mean(1, keepdims=True)) / (R.std(1, keepdims=True) + 1e-8)
    return compute_gradient(batch, A.reshape(-1, 1))


def divide_by_length(batch):
    return compute_gradient(batch, compute_advantages(batch) / sum_tokens(batch.mask))


def average_over_tokens(batch, micro_batch_count=1, global_divisor=False):
    token_counts = batch.mask.reshape(micro_batch_count, -1).sum(1)
    divisors = np.full(micro_batch_count, token_counts.mean()) if global_divisor else token_counts
    size = len(batch.mask) // micro_batch_count
    return compute_rloo_gradient(batch) * size / divisors.repeat(size)[:, None, None]


def accumulate_micro_batches(batch, average):
    """Each of two micro-batches is averaged over its B/2 sequences."""
    return compute_rloo_gradient(batch) * 2 / (2 if average else 1)


def divide_by_std_of_others(batch):
    """The divisor is ε if the group's other returns are all equal."""
    R, N = compute_group_returns(batch), compute_group_returns(batch).shape[1]
    variance = (sum_tokens(R**2) - R**2) / (N - 1) - ((sum_tokens(R) - R) / (N - 1)) ** 2
    divisors = np.sqrt(np.maximum(variance, 0)).reshape(-1, 1) + 1e-6
    return compute_gradient(batch, compute_advantages(batch) / divisors)


def mask_end_token(batch):
    lengths = sum_tokens(batch.mask) - ~batch.truncated[:, None]
    mask = np.arange(batch.mask.shape[1]) < lengths
    return compute_gradient(batch, compute_advantages(batch), mask=mask)


def broadcast_returns(batch):
    """Broadcasting R (B, 1) with log π (B,) weights every sequence by the mean return."""
    return compute_gradient(batch, compute_group_returns(batch).mean())


def include_padding(batch):
    return compute_gradient(batch, compute_advantages(batch), mask=True)


def drop_tied_groups_from_divisor(batch):
    is_untied = np.ptp(compute_group_returns(batch), axis=1) > 0
    return compute_rloo_gradient(batch) * len(is_untied) / max(is_untied.sum(), 1)


def subtract_mean_across_prompts(batch):
    R = sum_tokens(batch.rewards)
    return compute_gradient(batch, R - R.mean())


def zero_groups_of_one(batch):
    return compute_rloo_gradient(batch) * (compute_group_returns(batch).shape[1] > 1)


def weight_by_sequence_ratio(batch, detach=True):
    """Without the detach, ∇(ρ log π) = ρ (1 + log π) ∇log π."""
    weights = np.exp(sum_tokens(compute_log_ratios(batch))) * compute_advantages(batch)
    return compute_gradient(
        batch, weights * (1 if detach else 1 + sum_tokens(compute_log_probs(batch)))
    )


def weight_by_token_ratio(batch):
    return compute_gradient(batch, np.exp(compute_log_ratios(batch)) * compute_advantages(batch))


def weight_by_geometric_mean_ratio(batch):
    ratio = np.exp(sum_tokens(compute_log_ratios(batch)) / sum_tokens(batch.mask))
    return compute_gradient(batch, ratio * compute_advantages(batch))


def add_kl_to_reward(batch):
    penalties = -0.5 * compute_reference_log_ratios(batch)
    return compute_gradient(batch, compute_advantages(batch, penalties))


def add_kl_to_loss(batch, estimator):
    """With Δ = log(π/π_ref): k1 = Δ, k2 = Δ²/2 and k3 = exp(−Δ) + Δ − 1."""
    delta = compute_reference_log_ratios(batch)
    derivative = {"k1": 1, "k2": delta, "k3": 1 - np.exp(-delta)}[estimator]
    return compute_gradient(batch, compute_advantages(batch) - 0.5 * derivative)


def add_entropy_to_reward(batch):
    return compute_gradient(batch, compute_advantages(batch, -0.5 * compute_log_probs(batch)))


def add_sampled_entropy_to_loss(batch):
    return compute_gradient(batch, compute_advantages(batch) - 0.5)


def add_analytic_entropy_to_loss(batch):
    """∂H/∂logits = −π (log π + H)."""
    log_pi = compute_log_softmax(batch.logits)
    entropy = -(np.exp(log_pi) * log_pi).sum(-1, keepdims=True)
    entropy_gradient = -np.exp(log_pi) * (log_pi + entropy) * batch.mask[..., None]
    return compute_rloo_gradient(batch) - 0.5 * entropy_gradient / len(log_pi)


def apply_temperature(batch):
    return compute_gradient(batch, compute_advantages(batch), batch.logits / 0.7) / 0.7


def renormalize_top_k(batch, k):
    threshold = np.sort(batch.logits)[..., [-k]]
    logits = np.where(batch.logits >= threshold, batch.logits, -np.inf)
    return compute_gradient(batch, compute_advantages(batch), logits)


def bootstrap_from_value(batch, index=-1, only_truncated=True):
    final_values = batch.values[:, index] * (batch.truncated if only_truncated else 1)
    G = batch.rewards[:, ::-1].cumsum(1)[:, ::-1] + final_values[:, None]
    return compute_gradient(batch, G - batch.values[:, :-1])


def compute_gaussian_gradient(batch, x, extra_rewards=0):
    """Differentiate the leave-one-out loss with the Gaussian log-density at x."""
    R, std = batch.rewards + extra_rewards, np.exp(batch.log_std)
    z = (x - batch.mean) / std
    return -(R - R[::-1])[:, None] * np.column_stack([z / std, z**2 - 1]) / 2
