"""Labeling each condition with the settings and inputs that distinguish it."""

import hashlib

from kfold_np.config.hyperparameters import DEFAULTS
from kfold_np.config.task_defaults import TASK_DEPENDENT_SETTINGS
from kfold_np.experiments.conditions import Condition
from kfold_np.utils.parsing import format_value

# The settings that select each input. If they differ, a label needs no digest of that input.
INPUT_SELECTORS = {
    "env": {"env", "env_kwargs", "horizon", "action_masks"},
    **{name: {name} for name in ("algo", "baseline", "advantages", "init_from")},
}


def assign_labels(conditions: list[Condition]) -> None:
    """Label each condition with K, the varying settings, user components and modified inputs."""
    varying = set(find_varying_settings(conditions))
    for condition in conditions:
        names = {*varying, *condition.user_components, "shared_seeds"} - {"env", "K"}
        if _has_unique_default_max_kl(condition, conditions):
            names.discard("max_kl")  # The default δ is implied by K and the method.
        parts = [f"K={condition.settings['K']}"]
        for name in filter(names.__contains__, DEFAULTS):
            value = condition.settings.get(name)
            if value is not None and value is not False:
                parts.append(name if value is True else f"{name}={format_value(value)}")
        condition.label = " ".join(parts + _format_input_digests(condition, conditions))


def find_varying_settings(conditions: list[Condition]) -> list[str]:
    """Return the settings that vary in `conditions`, within a task if they are task-dependent."""

    def has_several_values(name: str) -> bool:
        pairs = {
            (x.env if name in TASK_DEPENDENT_SETTINGS else "", format_value(x.settings[name]))
            for x in conditions
            if name in x.settings
        }
        return len(pairs) > len({scope for scope, _ in pairs})

    return list(filter(has_several_values, DEFAULTS))


def _has_unique_default_max_kl(condition: Condition, conditions: list[Condition]) -> bool:
    """Return whether `condition` uses the default `max_kl`, and no other release's default occurs.

    If two `conditions` differ only in that default, their labels must include `max_kl`.
    """
    identity = condition.identity
    return "max_kl" in identity.defaulted and not any(
        "max_kl" in x.identity.defaulted and identity.find_differences(x.identity) == {"max_kl"}
        for x in conditions
    )


def _format_input_digests(condition: Condition, conditions: list[Condition]) -> list[str]:
    """Return a short digest of each input of `condition` that differs in another condition."""
    parts = []
    for setting, selectors in INPUT_SELECTORS.items():
        inputs = {k: x for k, x in condition.identity.inputs.items() if k.startswith(f"{setting}.")}
        peers = [
            other
            for other in conditions
            if inputs
            and all(other.settings.get(name) == condition.settings.get(name) for name in selectors)
        ]
        if any(inputs.keys() & condition.identity.find_differences(x.identity) for x in peers):
            digest = hashlib.sha256(format_value(inputs).encode()).hexdigest()
            parts.append(f"{setting}_digest={digest[:6]}")
    return parts
