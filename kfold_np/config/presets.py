"""Named sets of hyperparameters. None selects the task-dependent value of task_defaults.py."""

from typing import Any

POSTER_PROTOCOL = {
    "gamma": 0.99,
    "horizon": 500,
    "shared_seeds": False,
    "log_std": 0.0,
    "baseline_lr": 0.02,
    "baseline_rate": 1.0,
    "baseline_minibatch": None,
    "cg_stride": 1,
    "damping": 0.1,
    "anneal_to": 1.0,
    "narrow_to": 1.0,
}
PRESETS: dict[str, dict[str, Any]] = {
    "poster-trpo": {**POSTER_PROTOCOL, "algo": "trpo", "batch_size": 50_000, "max_kl": 0.1},
    "poster-tnpg": {
        **POSTER_PROTOCOL,
        "algo": "tnpg",
        "method": "gradients",
        "batch_size": 5000,
        "max_kl": 0.05,
    },
    "tuned": {
        "method": "gradients",
        "batch_size": 4000,
        **dict.fromkeys(("gamma", "gae_lambda", "log_std", "max_kl", "damping")),
        "bootstrap": True,
        "center": True,
        "policy_hidden": (64, 64),
        "cg_iterations": 15,
        "anneal_to": 0.05,
        "narrow_to": 1.0,
        "std_rate": 0.3,
        "baseline_hidden": (64, 32),
        "baseline_steps": 40,
        "baseline_minibatch": 250,
        "baseline_lr": 0.003,
        "baseline_rate": 1.0,
    },
}
# The values of `tuned` for specific tasks, in any version.
TUNED_TASKS = {
    "Hopper": {"gamma": 0.994, "log_std": -0.5},
    "Walker2d": {"gamma": 0.994, "log_std": -0.5},
    "HalfCheetah": {"gamma": 0.98, "log_std": -1.3},
    "Humanoid": {"gamma": 0.98, "log_std": -0.7},
    "Swimmer": {"gamma": 0.9995, "log_std": 0.5},
}
