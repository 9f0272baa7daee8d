"""The task-dependent defaults: γ, the batch size, σ, δ, the damping and the baseline's step size.

For example, Hopper has 3 action dimensions, so its damping is 1.0 and its δ is 0.3.
docs/performance.md lists the measurements that these rules are derived from.
"""

import math
from dataclasses import asdict
from typing import NamedTuple

from kfold_np.config.presets import TUNED_TASKS
from kfold_np.config.settings import Config, ResolvedConfig

TASK_DEPENDENT_SETTINGS = (
    *("gamma", "gae_lambda", "batch_size", "log_std", "max_kl", "damping", "narrow_to"),
    *("shared_seeds", "action_scale", "baseline_lr"),
)
DEFAULT_DT = 0.02  # Seconds per step, for an environment without the attribute `dt`.
HIGH_ACTION_DIM_THRESHOLD = 3


class TaskProperties(NamedTuple):
    name: str
    action_dim: int  # The number of continuous action dimensions; 0 for discrete actions.
    dt: float | None  # Seconds per step.
    horizon: int | None
    is_gymnasium_mujoco: bool = False
    action_scale: float = 1.0  # Computed by `choose_action_scale` in envs/action_scale.py.
    obs_size: int = 1


def resolve_config(config: Config, task: TaskProperties) -> ResolvedConfig:
    """Replace each task-dependent setting that is None by its default."""
    averaged_step_count = config.K if config.method == "parameters" and not config.match_kl else 1
    defaults = compute_task_defaults(task, averaged_step_count)
    if config.preset == "tuned":
        defaults |= compute_tuned_defaults(task, averaged_step_count)
    # Only `tuned` and `--gae-lambda none` leave λ unset. λ = γ⁶ has 1/6 of γ's effective horizon.
    gamma = defaults["gamma"] if config.gamma is None else config.gamma
    defaults["gae_lambda"] = round(gamma**6, 3)
    # MuJoCo's dynamics are deterministic, so a shared seed would determine only the initial state.
    defaults["shared_seeds"] = not task.is_gymnasium_mujoco
    defaults["action_scale"] = task.action_scale
    if config.init_from:
        del defaults["log_std"]
    settings = asdict(config)
    settings |= {name: value for name, value in defaults.items() if settings[name] is None}
    settings["shared_seeds"] &= config.K > 1
    return ResolvedConfig(**settings)


def compute_task_defaults(task: TaskProperties, averaged_step_count: int) -> dict[str, float]:
    """Return the defaults for `task`. At `action_dim` ≥ 3, noise dominates the gradient estimate.

    A larger δ, a higher damping and a decaying σ then increase the return. At `action_dim` < 3, the
    larger δ and damping reduce it. If `dt` is None, a smaller γ and a larger batch size reduce the
    variance.
    """
    noise_scale = compute_noise_scale(task)
    is_high_dimensional = task.action_dim >= HIGH_ACTION_DIM_THRESHOLD
    gamma = 1 - noise_scale / 200
    return {
        "gamma": round(gamma if task.dt else min(gamma, 0.99), 4),
        "batch_size": 5000 if task.dt else min(max(10 * (task.horizon or 0), 5000), 10_000),
        "log_std": round(0.75 * math.log(1 / noise_scale), 2),
        "max_kl": compute_default_max_kl(averaged_step_count, task.action_dim),
        "damping": 1.0 if is_high_dimensional else 0.1,
        "narrow_to": 0.4 if is_high_dimensional else 1.0,
        # Adam moves every weight by about this much, so a wider input moves a unit further.
        "baseline_lr": round(0.02 * min(math.sqrt(20 / task.obs_size), 1), 5),
    }


def compute_tuned_defaults(task: TaskProperties, averaged_step_count: int) -> dict[str, float]:
    """Return the values in which the preset `tuned` differs from `compute_task_defaults`."""
    single_step_kl = 0.035 * math.sqrt(max(task.action_dim, 2))
    kl_ratio = compute_averaged_kl_ratio(averaged_step_count, task.action_dim)
    return {
        "max_kl": round(single_step_kl / kl_ratio, 3),
        "damping": round(compute_noise_scale(task) / 4, 2),
        **TUNED_TASKS.get(task.name.partition("-v")[0], {}),
    }


def compute_default_max_kl(K: int, action_dim: int) -> float:
    """Return the δ at which the mean of K steps has the same KL divergence as at K = 4."""
    max_kl_at_k4 = 0.3 if action_dim >= HIGH_ACTION_DIM_THRESHOLD else 0.15
    averaged_kl = max_kl_at_k4 * compute_averaged_kl_ratio(4, action_dim)
    return round(averaged_kl / compute_averaged_kl_ratio(K, action_dim), 3)


def compute_averaged_kl_ratio(K: int, action_dim: int) -> float:
    """KL(mean of K steps) / KL(one step) = c + (1 − c)/K, if any two steps have the cosine c.

    The two values of c were fitted to logged KL divergences.
    """
    cosine = 0.075 if action_dim >= HIGH_ACTION_DIM_THRESHOLD else 0.165
    return cosine + (1 - cosine) / K


def compute_noise_scale(task: TaskProperties) -> float:
    """action_dim · dt / 0.08, clipped to [1, 8]: each dimension's noise is applied for dt seconds.

    `dt` is capped at 0.05 s, because a longer step is rarely a motor control interval.
    """
    return min(max(task.action_dim * min(task.dt or DEFAULT_DT, 0.05) / 0.08, 1), 8)
