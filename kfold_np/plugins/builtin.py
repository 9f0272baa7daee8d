"""The built-in baselines and step rules by name, and the settings that each receives."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from kfold_np.core.baselines import Baseline, MLPBaseline
from kfold_np.core.ppo import take_ppo_step
from kfold_np.core.simple_baselines import ConstantBaseline, LinearBaseline, NoBaseline
from kfold_np.core.steps import StepRule, take_tnpg_step, take_trpo_step, take_vpg_step
from kfold_np.errors import InputError
from kfold_np.numerics.blocks import evaluate_in_blocks


def build_builtin_baseline(name: str, settings: Mapping[str, Any], time_scale: float) -> Baseline:
    match name:
        case "mlp":
            return MLPBaseline(
                time_scale,
                hidden_sizes=settings["baseline_hidden"],
                step_count=settings["baseline_steps"],
                learning_rate=settings["baseline_lr"],
                minibatch_size=settings["baseline_minibatch"],
                retained_fraction=settings["baseline_rate"],
                # Without a time limit, `time_scale` is only the mean episode length.
                gamma=settings["gamma"] if time_scale == settings["horizon"] else 1.0,
                evaluator=evaluate_in_blocks,
            )
        case "linear":
            return LinearBaseline(time_scale)
        case "constant":
            return ConstantBaseline()
        case "none":
            return NoBaseline()
    raise InputError(f"baseline must be mlp, linear, constant, none or module:name, got {name!r}")


def build_builtin_rule(name: str, settings: Mapping[str, Any]) -> StepRule:
    match name:
        case "trpo" | "tnpg":
            return partial(
                take_trpo_step if name == "trpo" else take_tnpg_step,
                max_kl=settings["max_kl"],
                damping=settings["damping"],
                cg_iterations=settings["cg_iterations"],
                cg_stride=settings["cg_stride"],
            )
        case "vpg":
            return partial(
                take_vpg_step, max_kl=settings["max_kl"], learning_rate=settings["vpg_lr"]
            )
        case "ppo":
            return partial(take_ppo_step, learning_rate=settings["ppo_lr"])
    raise InputError(f"algo must be trpo, tnpg, vpg, ppo or module:name, got {name!r}")
