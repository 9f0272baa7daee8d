"""The header and the progress line that a run prints."""

import math
from collections import deque
from pathlib import Path
from statistics import fmean
from typing import Any

from kfold_np.config.hyperparameters import OPTIONS
from kfold_np.config.options import format_flag
from kfold_np.config.settings import Config
from kfold_np.storage.checkpoint import Checkpoint
from kfold_np.training.learner import Learner
from kfold_np.utils.progress_line import ProgressLine
from kfold_np.utils.tables import format_number

TREND_ROW_COUNT = 10
NOT_REPRODUCIBLE_MESSAGE = (
    "the seed does not determine this environment's episodes, so results will not repeat"
)


class ProgressDisplay:
    def __init__(self, config: Config) -> None:
        self.config, self.line = config, ProgressLine()
        self.recent_returns: deque[float] = deque(maxlen=TREND_ROW_COUNT)

    def show_row(self, row: dict[str, Any]) -> None:
        self.recent_returns.append(row["return_mean"])
        parts = [f"steps {row['steps']:,}", f"return {format_number(row['return_mean']):>6}"]
        if self.line.is_interactive:
            parts[-1] += " " + _format_trend(list(self.recent_returns))
        parts.append(f"KL {row['kl']:.4f}")
        if not math.isnan(row["success_rate"]):
            parts.append(f"success {row['success_rate']:.2f}")
        if not self.line.is_interactive:
            parts = [f"iteration {row['iteration']}", *parts, *_format_diagnostics(row)]
        fraction = self.config.get_budget_fraction(row["iteration"], row["steps"])
        self.line.update(fraction, "  ".join(parts))

    def close(self) -> None:
        self.line.close()


def _format_trend(returns: list[float]) -> str:
    """Format the change from the first half of `returns` to the second, with an arrow."""
    half = len(returns) // 2
    change = fmean(returns[-half:]) - fmean(returns[:half]) if half else 0.0
    arrow = "↑" if change > 0 else "↓" if change < 0 else "→"
    return f"{arrow}{format_number(float(f'{abs(change):.2g}')):<5}"


def _format_diagnostics(row: dict[str, Any]) -> list[str]:
    parts = []
    if not math.isnan(row["explained_variance"]):
        parts.append(f"expl. var. {max(row['explained_variance'], -9.99):5.2f}")
    if row["note"]:
        parts.append(row["note"])
    if row["diverged"]:
        parts.append(f"{row['diverged']} diverged")
    return parts


def format_header(learner: Learner, checkpoint: Checkpoint, path: Path) -> str:
    config = learner.config
    rule = learner.plugins.user_names.get("rule", config.algo.upper())
    folds = f"K = {config.K} ({_describe_folds(learner)})"
    sections = {
        "run": [f"{learner.task.name}, {rule}, {folds}, seed {config.seed}"],
        "budget": _describe_budget(learner, checkpoint),
        "sampler": _describe_sampler(learner),
        "baseline": [_describe_baseline(learner)],
        "target": [_describe_target(learner)],
        "values": [_describe_resolved_values(learner)],
        "output": [str(path)],
    }
    return "\n".join(f"{name:9}" + f"\n{'':9}".join(lines) for name, lines in sections.items())


def _describe_folds(learner: Learner) -> str:
    if learner.config.K > 1:
        return f"averaged {learner.config.method}" + ", shared seeds" * learner.config.shared_seeds
    if "advantages" in learner.plugins.user_names:
        return "one step"
    return f"baseline from the {'same' if learner.config.same_batch else 'previous'} batch"


def _describe_budget(learner: Learner, checkpoint: Checkpoint) -> list[str]:
    config = learner.config
    limits = {"steps": config.steps, "iterations": config.iterations}
    budget = " or ".join(f"{limit:,} {unit}" for unit, limit in limits.items() if limit)
    lines = [f"{budget}, in batches of about {config.batch_size:,} steps"]
    episode_count = max(config.K, config.min_episodes)
    min_batch_steps = round(episode_count * checkpoint.lengths.last_mean)
    if min_batch_steps > config.batch_size:
        lines.append(
            f"a batch has at least {episode_count} episodes: about {min_batch_steps:,} steps"
        )
    min_steps = checkpoint.step_count + min_batch_steps
    if checkpoint.iteration == 0 and min_steps > (config.steps or math.inf):
        lines.append(
            f"the pilot and one batch exceed the budget: about {min_steps:,} steps at least"
        )
    return lines


def _describe_sampler(learner: Learner) -> list[str]:
    task, sampler, core_count = learner.task, learner.sampler, learner.pool.count
    parts = ["batched MuJoCo" if sampler.is_batched else "Gymnasium"]
    parts += ["1 worker" if core_count == 1 else f"{core_count} workers", learner.config.dtype]
    if task.has_action_masks and learner.config.action_masks:
        parts.append("action masks")
    lines = [", ".join(parts)]
    if sampler.instance_count == 1:
        lines.append(
            "one environment instance; --num-envs 32 is faster if instances are independent"
        )
    if not task.is_reproducible:
        lines.append(NOT_REPRODUCIBLE_MESSAGE)
    return lines


def _describe_baseline(learner: Learner) -> str:
    config, user_names = learner.config, learner.plugins.user_names
    if "advantages" in user_names:
        return f"not used: the advantages are {user_names['advantages']}; check_unbiased tests them"
    name = user_names.get("baseline", config.baseline)
    if bias_flags := config.get_bias_flags():
        return f"{name}, adds bias ({', '.join(bias_flags)})"
    if not learner.task.is_reproducible:
        return f"{name}; it is unbiased only if the episodes are independent"
    return f"{name}, adds no bias"


def _describe_target(learner: Learner) -> str:
    if "advantages" in learner.plugins.user_names:
        return "whatever the advantage function estimates"
    if learner.config.discount_weighting or learner.config.gamma == 1:
        return "∇J, the gradient of the expected discounted return"
    return "the usual policy gradient, in which late steps count as much as early ones"


def _describe_resolved_values(learner: Learner) -> str:
    """Format, as flags, the task-dependent and scheduled values that affect this run."""
    config = learner.config
    rule = learner.plugins.user_names.get("rule", config.algo)
    step_names = [
        n for n in ("damping", "max_kl", "ppo_lr", "vpg_lr") if rule in OPTIONS[n].used_by
    ]
    names = ["gamma", *["log_std"] * bool(learner.task.spaces.continuous_action_dim)]
    names += [name for name in step_names if name not in config.get_unused_settings()]
    names += ["max_kl"] * config.match_kl
    names += [
        name for name in ("action_scale", "narrow_to", "gae_lambda") if getattr(config, name) < 1
    ]
    values = {format_flag(name): getattr(config, name) for name in names}
    return " ".join(f"{flag} {value:g}" for flag, value in values.items() if value is not None)
