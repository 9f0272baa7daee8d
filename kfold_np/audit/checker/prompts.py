"""The padded sequences that a loss receives, and the exact gradients of its possible targets.

Each prompt is an MDP with two actions, and each of its states has a row of logits. Token 0 is
action 0, tokens 1 to k − 1 share the probability of action 1, and token k is never sampled: it is
outside the top k, or has a negligible probability. Tokens 1 to k − 1 are interchangeable, so they
share one parameter, and token 1 represents them in a batch.
"""

from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from kfold_np.audit.checker.expectation import Moments, compute_weighted_moments
from kfold_np.audit.enumeration import Trajectories, enumerate_trajectories
from kfold_np.audit.mdp import MDP
from kfold_np.numerics import Array

NEGLIGIBLE_PROBABILITY = 1e-13
# Added to the log-odds of successive states. The importance ratios exceed the usual clip ranges.
SAMPLER_SHIFTS = (-0.7, 0.4, 0.9, -2.6, 0.3)
REFERENCE_SHIFTS = (0.8, -1.2, -0.5)
DEFAULT_TARGET = "∇J"


class LossBatch(NamedTuple):
    """B sequences of at most T tokens from a vocabulary of V. A prompt's sequences are adjacent."""

    logits: Any  # (B, T, V): the current policy's logits, before temperature scaling.
    reference_logits: Any  # (B, T, V): the logits of π_ref, before temperature scaling.
    sampler_log_probs: Any  # (B, T): the log-probabilities of `actions` under the sampling policy.
    actions: Any  # (B, T): the sampled token indices.
    rewards: Any  # (B, T): the reward of each token.
    mask: Any  # (B, T): False on padding.
    values: Any  # (B, T + 1): an inexact critic's values, which are arbitrary after a termination.
    truncated: Any  # (B,): whether the time limit T ended the sequence.
    group: Any  # (B,): the index of the prompt.


class Objective(NamedTuple):
    """J = E Σₜ (rₜ − β log(π/π_ref) − α log π), and how the sequences are sampled."""

    kl_coefficient: float  # The weight β of the KL penalty.
    entropy_coefficient: float  # The weight α of the entropy bonus.
    temperature: float
    off_policy: bool
    top_k: int | None
    bootstrap: bool  # Whether J includes the critic's value at a truncation.


class SequenceTable(NamedTuple):
    """All M sequences of all prompts. The last of the S states is the padding state."""

    groups: list[Trajectories]  # Each prompt's trajectories under the sampling policy.
    sequences: LossBatch  # All sequences as one batch, with B = M.
    states: Array  # (M, T): the state index at each token.
    policy: Array  # (S, 2): the action probabilities.

    def accumulate_gradient(self, indices: Array, gradient: Array) -> Array:
        """Sum `gradient` (B, T, V), for the logits of the sequences at `indices`, into (S·3,)."""
        tied = np.add.reduceat(gradient, [0, 1, gradient.shape[-1] - 1], axis=-1)
        parameters = 3 * self.states[indices, :, None] + np.arange(3)
        return np.bincount(parameters.ravel(), tied.ravel(), 3 * len(self.policy))


def build_sequence_table(mdps: list[MDP], objective: Objective) -> SequenceTable:
    policy = np.vstack([*(mdp.policy for mdp in mdps), [0.3, 0.7]])
    sampler = _shift_log_odds(policy, SAMPLER_SHIFTS) if objective.off_policy else policy
    offsets = np.cumsum([0, *(len(mdp.policy) for mdp in mdps)])
    groups = [
        enumerate_trajectories(replace(mdp, policy=sampler[start:stop]))
        for mdp, start, stop in zip(mdps, offsets, offsets[1:])
    ]
    group = np.repeat(np.arange(len(groups)), [len(x.p) for x in groups])
    lengths = np.concatenate([x.lengths for x in groups])
    truncated = ~np.concatenate([x.terminated for x in groups])
    mask = np.arange(mdps[0].horizon) < lengths[:, None]
    steps = np.concatenate(
        [np.add(path, (i, 0)) for x, i in zip(groups, offsets) for path in x.paths]
    )
    states, actions = np.full(mask.shape, offsets[-1]), np.zeros(mask.shape, int)
    states[mask], actions[mask] = steps.T
    last_states = np.concatenate([x.last + i for x, i in zip(groups, offsets)])
    rewards = np.vstack([*(mdp.rewards for mdp in mdps), [0, 0]])
    values = np.abs(rewards).max() * (0.3 + 0.5 * np.cos(2.0 * np.arange(len(policy))))

    def get_logits(probabilities: Array) -> Array:
        """Return logits for `probabilities` with a per-row offset, like unnormalized outputs."""
        log_probs = _compute_token_log_probs(probabilities, objective.top_k)
        return objective.temperature * (log_probs[states] + np.cos(states)[..., None])

    sequences = LossBatch(
        logits=get_logits(policy),
        reference_logits=get_logits(_shift_log_odds(policy, REFERENCE_SHIFTS)),
        sampler_log_probs=_compute_token_log_probs(sampler, objective.top_k)[states, actions],
        actions=actions,
        rewards=rewards[states, actions],
        mask=mask,
        values=values[np.column_stack([states, np.where(truncated, last_states, offsets[-1])])],
        truncated=truncated,
        group=group,
    )
    return SequenceTable(groups, sequences, states, policy)


def compute_targets(table: SequenceTable, objective: Objective) -> dict[str, Moments]:
    """Return ∇J and its known variants, as the moments of Σₜ ρₜ (Gₜ + cₜ) ∇log π(aₜ).

    ρ is the importance ratio, G the return-to-go including the terms that are part of the reward,
    and c the sum of the terms that are differentiated at each token separately.
    """
    batch, temperature = table.sequences, objective.temperature
    log_pi = _compute_token_log_probs(table.policy, objective.top_k)[table.states, batch.actions]
    log_ratio = (log_pi - batch.sampler_log_probs) * batch.mask
    ratios = {"": np.exp(log_ratio.sum(1, keepdims=True))}
    if objective.off_policy:
        ratios["per-token importance ratios"] = np.exp(log_ratio)
    scores = np.zeros(batch.logits.shape)
    scores[..., :2] = (np.eye(2)[batch.actions] - table.policy[table.states]) / temperature

    targets, terms = {}, _list_term_variants(batch, log_pi, objective)
    for (ratio_name, ratio), *variants in product(ratios.items(), *(x.items() for x in terms)):
        names, weights = zip(*variants)
        weight = ratio * (_sum_to_go(batch.rewards) + sum(weights)) * batch.mask
        moments = _average_over_prompts(table, weight[..., None] * scores)
        suffix = " and ".join(filter(None, [*names, ratio_name]))
        targets[f"{DEFAULT_TARGET} with {suffix}" if suffix else DEFAULT_TARGET] = moments
    return targets


def _list_term_variants(
    batch: LossBatch, log_pi: Array, objective: Objective
) -> list[dict[str, Array | float]]:
    """Return each variant's contribution to Gₜ + cₜ, by term of J. The key "" is J's variant."""
    beta, alpha = objective.kl_coefficient, objective.entropy_coefficient
    final_values = batch.values[:, -1:] * batch.truncated[:, None]
    terms: list[dict[str, Array | float]] = [
        {"": final_values, "no bootstrapping": 0}
        if objective.bootstrap
        else {"": 0, "bootstrapping": final_values}
    ]
    if beta:
        log_ratio, untempered = (
            (log_pi - _select_log_probs(batch.reference_logits / temperature, batch.actions))
            * batch.mask
            for temperature in (objective.temperature, 1)
        )
        terms.append(
            {
                "": -beta * _sum_to_go(log_ratio),
                "per-token KL": -beta * log_ratio,  # KL(π ‖ π_ref) at the visited states.
                "per-token forward KL": -beta * (1 - np.exp(-log_ratio)),  # KL(π_ref ‖ π).
                "no KL term": 0,
                "a reference at temperature 1": -beta * _sum_to_go(untempered),
            }
        )
    if alpha:
        bonus = -alpha * log_pi * batch.mask
        terms.append({"": _sum_to_go(bonus), "per-token entropy": bonus, "no entropy term": 0})
    return terms


def _average_over_prompts(table: SequenceTable, gradients: Array) -> Moments:
    """Return the moments of the mean of `gradients` (M, T, V), with one sequence per prompt."""
    g = np.array([table.accumulate_gradient(np.array([i]), x) for i, x in enumerate(gradients)])
    moments = [
        compute_weighted_moments(g[table.sequences.group == i] / len(table.groups), group.p)
        for i, group in enumerate(table.groups)
    ]
    return Moments(np.sum([x.mean for x in moments], axis=0), sum(x.variance for x in moments))


def _shift_log_odds(policy: Array, shifts: tuple[float, ...]) -> Array:
    odds = policy * np.exp(np.outer(np.resize(shifts, len(policy)), [1, 0]))
    return odds / odds.sum(1, keepdims=True)


def _compute_token_log_probs(policy: Array, top_k: int | None) -> Array:
    """Map action probabilities (S, 2) to logits (S, k + 1) that are normalized over the first k."""
    counts = [1, (top_k or 2) - 1]
    kept = (np.maximum(policy, NEGLIGIBLE_PROBABILITY) / counts).repeat(counts, axis=1)
    excluded = kept.min(1) / 2 if top_k else np.full(len(policy), NEGLIGIBLE_PROBABILITY)
    return np.log(np.column_stack([kept, excluded]))


def _select_log_probs(logits: Array, actions: Array) -> Array:
    selected = np.take_along_axis(logits, actions[..., None], axis=-1)[..., 0]
    return selected - np.logaddexp.reduce(logits, axis=-1)


def _sum_to_go(x: Array) -> Array:
    return x[:, ::-1].cumsum(1)[:, ::-1]
