"""Run `check_loss` on the loss functions of verl, TRL and Stable-Baselines3.

Run `python peer_check.py` in the peers' environment, with this checkout on PYTHONPATH. It writes
results/peer_check.csv. Each adapter replaces the network by `batch.logits` and calls the library.
"""

import csv
import sys
from collections import defaultdict
from functools import partial
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from omegaconf import OmegaConf
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.buffers import RolloutBuffer
from torch import Tensor
from trl import GRPOTrainer, RLOOTrainer

from kfold_np import check_loss
from kfold_np.audit.checker.prompts import LossBatch
from kfold_np.numerics import Array
from kfold_np.utils.tables import format_markdown_table

# verl imports Ray, which has no build for Python 3.15. The losses do not use it.
for module in ("ray", "ray.util", "ray.util.collective", "ray.actor"):
    sys.modules[module] = MagicMock()
core_algos = import_module("verl.trainer.ppo.core_algos")

RESULT_PATH = Path(__file__).parent / "results" / "peer_check.csv"
COEFFICIENT = 0.1


def select_log_probs(logits: Tensor, actions: Tensor) -> Tensor:
    return logits.log_softmax(-1).gather(-1, actions[..., None])[..., 0]


def compute_verl_loss(
    batch: LossBatch,
    estimator: str = "rloo",
    aggregation: str = "seq-mean-token-sum",
    policy_loss: str = "vanilla",
    kl_loss: str | None = None,
    **options: Any,
) -> Tensor:
    """Combine verl's advantage, policy loss and KL functions as its actor does."""
    mask, log_probs = batch.mask.float(), select_log_probs(batch.logits, batch.actions)
    A, _ = core_algos.get_adv_estimator_fn(estimator)(
        token_level_rewards=batch.rewards,
        response_mask=mask,
        index=batch.group.numpy(),
        config=SimpleNamespace(gamma=1.0),
        **options,
    )
    loss, _ = core_algos.get_policy_loss_fn(policy_loss)(
        batch.sampler_log_probs, log_probs, A, mask, aggregation, VERL_CONFIG
    )
    if kl_loss:
        reference = select_log_probs(batch.reference_logits, batch.actions)
        kl = core_algos.kl_penalty(log_probs, reference, kl_loss)
        loss = loss + COEFFICIENT * core_algos.agg_loss(kl, mask, aggregation)
    return loss


def compute_trl_loss(
    batch: LossBatch, loss_type: str, scale_rewards: bool = False, beta: float = 0.0
) -> Tensor:
    """Call a trainer's `_compute_loss`, after repeating TRL's inline computation of advantages."""
    mask, log_probs = batch.mask.long(), select_log_probs(batch.logits, batch.actions)
    reference = select_log_probs(batch.reference_logits, batch.actions)
    old_log_probs, R = (batch.sampler_log_probs * mask).sum(1), batch.rewards.sum(1)
    if loss_type == "rloo":
        R = R - beta * (old_log_probs - (reference * mask).sum(1))
    R = R.reshape(int(batch.group.max()) + 1, -1)
    A = R - R.mean(1, keepdim=True)
    if loss_type == "rloo":
        A = A * R.shape[1] / (R.shape[1] - 1)
    if scale_rewards:
        A = A / (R.std(1, keepdim=True) + 1e-4)
    trainer = SimpleNamespace(
        _get_per_token_logps_and_entropies=lambda *_, **__: (log_probs, log_probs * 0, None),
        _metrics={"train": defaultdict(list)},
        loss_type=loss_type,
        beta=beta,
        max_completion_length=mask.shape[1],
        **TRL_ATTRIBUTES,
    )
    inputs = {
        "prompt_ids": batch.actions[:, :0],
        "prompt_mask": mask[:, :0],
        "completion_ids": batch.actions,
        "completion_mask": mask,
        "advantages": A.ravel(),
        "old_logps": old_log_probs,
        "ref_per_token_logps": reference,
        "num_items_in_batch": mask.sum(),
    }
    return (RLOOTrainer if loss_type == "rloo" else GRPOTrainer)._compute_loss(
        trainer, None, inputs
    )


def compute_sb3_gradient(batch: LossBatch, algorithm: Any, **options: Any) -> Array:
    """Run `train` once on a buffer of complete episodes, and return its gradient."""
    model, mask, step_count = build_sb3_model(**options), batch.mask, batch.mask.sum()
    logits = torch.tensor(batch.logits, dtype=torch.float32, requires_grad=True)

    def evaluate_actions(indices: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        policy = torch.distributions.Categorical(logits=logits[mask][indices.long().ravel()])
        return torch.zeros(len(actions)), policy.log_prob(actions), policy.entropy()

    rewards = batch.rewards.copy()
    # Bootstrap at truncations, as `collect_rollouts` does.
    rewards[:, -1] += batch.truncated * batch.values[:, -1]
    buffer = RolloutBuffer(
        step_count, Box(0, np.inf, (1,)), Discrete(3), "cpu", model.gae_lambda, 1
    )
    buffer.observations[:, 0, 0], buffer.actions[:, 0, 0] = range(step_count), batch.actions[mask]
    buffer.rewards[:, 0], buffer.values[:, 0] = rewards[mask], batch.values[:, :-1][mask]
    buffer.log_probs[:, 0] = batch.sampler_log_probs[mask]
    buffer.episode_starts[:, 0], buffer.full = np.nonzero(mask)[1] == 0, True
    buffer.compute_returns_and_advantage(last_values=torch.zeros(1), dones=np.ones(1))
    model.rollout_buffer, model.batch_size = buffer, step_count
    model.policy.evaluate_actions = evaluate_actions
    algorithm.train(model)
    # `train` divides by the buffer's size, which is a constant in real training.
    return logits.grad.numpy() * step_count / len(mask)


def build_sb3_model(**options: Any) -> SimpleNamespace:
    """Return a stub with the attributes that `train` reads, and a no-op optimizer and logger."""

    def ignore_call(*_: Any, **__: Any) -> None:
        pass

    return SimpleNamespace(
        policy=SimpleNamespace(
            set_training_mode=ignore_call,
            parameters=list,
            optimizer=SimpleNamespace(zero_grad=ignore_call, step=ignore_call),
        ),
        logger=SimpleNamespace(record=ignore_call),
        _update_learning_rate=ignore_call,
        **SB3_ATTRIBUTES | options,
    )


VERL_CONFIG = OmegaConf.create(
    {"clip_ratio": 0.2, "clip_ratio_low": None, "clip_ratio_high": None, "global_batch_info": {}}
)
TRL_ATTRIBUTES = {
    "accelerator": SimpleNamespace(num_processes=1, gather=lambda x: x, reduce=lambda x, **_: x),
    "args": SimpleNamespace(delta=None, use_bias_correction_kl=True, steps_per_generation=1),
    "model": SimpleNamespace(training=True),
    "aux_loss_enabled": False,
    "current_gradient_accumulation_steps": 1,
    "_entropy_bonus_enabled": False,
    "epsilon_high": 0.2,
    "epsilon_low": 0.2,
    "importance_sampling_level": "token",
    "off_policy_mask_threshold": None,
    "top_entropy_quantile": 1.0,
    "use_vllm": False,
}
SB3_ATTRIBUTES = {
    "action_space": Discrete(3),
    "clip_range": lambda _: 0.2,
    "clip_range_vf": None,
    "_current_progress_remaining": 1,
    "ent_coef": 0.0,
    "gae_lambda": 1.0,
    "max_grad_norm": 0.5,
    "n_epochs": 1,
    "_n_updates": 0,
    "normalize_advantage": False,
    "target_kl": None,
    "vf_coef": 0.5,
}
KL, OFF_POLICY = {"kl_coefficient": COEFFICIENT, "binary_rewards": True}, {"off_policy": True}
SB3 = {"framework": "numpy", "bootstrap": True}
# library: (adapter, [(description, the adapter's arguments, the arguments of check_loss)])
CONFIGURATIONS: dict[str, tuple[Any, list[tuple[str, dict[str, Any], dict[str, Any]]]]] = {
    "verl": (
        compute_verl_loss,
        [
            ("RLOO, token sum", {}, {}),
            ("RLOO, token mean", {"aggregation": "token-mean"}, {}),
            ("RLOO, sequence mean", {"aggregation": "seq-mean-token-mean"}, {}),
            ("GRPO, token sum", {"estimator": "grpo"}, {}),
            ("Dr. GRPO, token sum", {"estimator": "grpo", "norm_adv_by_std_in_grpo": False}, {}),
            ("RLOO, token sum, k2 loss", {"kl_loss": "k2"}, KL),
            ("RLOO, token sum, k3 loss", {"kl_loss": "k3"}, KL),
            ("RLOO, token sum, stale sampler", {}, OFF_POLICY),
        ],
    ),
    "trl": (
        compute_trl_loss,
        [
            ("RLOO, KL in the reward", {"loss_type": "rloo", "beta": COEFFICIENT}, KL),
            ("Dr. GRPO", {"loss_type": "dr_grpo"}, {}),
            ("DAPO (the default)", {"loss_type": "dapo", "scale_rewards": True}, {}),
            ("GRPO", {"loss_type": "grpo", "scale_rewards": True}, {}),
        ],
    ),
    "stable-baselines3": (
        compute_sb3_gradient,
        [
            ("A2C, λ = 1", {"algorithm": A2C}, SB3),
            (
                "A2C, λ = 1, entropy bonus",
                {"algorithm": A2C, "ent_coef": COEFFICIENT},
                SB3 | {"entropy_coefficient": COEFFICIENT},
            ),
            (
                "PPO, λ = 0.95, normalized",
                {"algorithm": PPO, "gae_lambda": 0.95, "normalize_advantage": True},
                SB3,
            ),
        ],
    ),
}


def main() -> None:
    torch.set_num_threads(1)
    rows = [["library", "loss", "verdict", "N = 2", "N = 64", "trend", "unbiased for"]]
    for library, (adapter, configurations) in CONFIGURATIONS.items():
        for description, arguments, options in configurations:
            result = check_loss(partial(adapter, **arguments), **options)
            print(f"{library}, {description}: {result}\n", flush=True)
            angles = [f"{result.angles.get(N, 0):.1f}°" for N in (2, 64)]
            if not result and not result.trend:  # Sampling error at N = 64 hides the trend.
                angles[1] = "unresolved"
            cells = [result.verdict, *angles, result.trend or "", result.other_target or ""]
            rows.append([f"{library} {version(library)}", description, *cells])
    with RESULT_PATH.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)
    print(format_markdown_table(rows))


if __name__ == "__main__":
    main()
