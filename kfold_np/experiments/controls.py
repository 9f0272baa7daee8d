"""Choosing the control conditions that each condition is compared with."""

from kfold_np.config.hyperparameters import DEFAULTS
from kfold_np.errors import InputError
from kfold_np.experiments.conditions import Condition

Controls = dict[Condition, list[Condition]]
# Prefixes of the settings in which an additional K = 1 control may differ from the condition.
CONTROL_SETTING_PREFIXES = (
    *("baseline", "same_batch", "center", "whiten"),
    *("max_kl", "match_kl", "min_episodes", "batch_size"),
)


def find_default_controls(conditions: list[Condition]) -> Controls:
    """Return the controls of each finished condition.

    At K > 1, the controls are the K = 1 conditions with otherwise equal settings, and then the
    unpaired K = 1 conditions that differ only in `CONTROL_SETTING_PREFIXES`. At any K, a condition
    with `user_components` or `shared_seeds` is also compared with a condition without them.
    """
    finished = [x for x in conditions if x.runs]
    single_fold = [x for x in finished if x.settings["K"] == 1]
    differences = {
        (x, control): _find_differences(x, control) - {"K"}
        for x in conditions
        if x.settings["K"] > 1
        for control in single_fold
    }
    paired = {control for (_, control), names in differences.items() if not names}
    controls: Controls = {x: [] for x in finished}
    for (x, control), names in sorted(differences.items(), key=lambda item: bool(item[1])):
        is_extra_control = all(name.startswith(CONTROL_SETTING_PREFIXES) for name in names)
        if x.runs and (not names or (is_extra_control and control not in paired)):
            controls[x].append(control)
    for x in finished:
        controls[x] += _find_builtin_controls(x, finished) + _find_unshared_controls(x, finished)
    return controls


def find_labeled_controls(conditions: list[Condition], label: str) -> Controls:
    """Map each other finished condition to the condition with `label` on the same task.

    `label` may omit shared_seeds, which is a default on some tasks. An exact match has priority.
    """
    finished = [x for x in conditions if x.runs]
    by_env = {
        x.env: x
        for parts in ({*label.split(), "shared_seeds"}, set(label.split()))
        for x in finished
        if set(x.label.split()) == parts
    }
    if not by_env:
        labels = ", ".join(dict.fromkeys(repr(x.label) for x in finished)) or "none"
        raise InputError(f"no finished condition has the label {label!r}: there are {labels}")
    return {x: [by_env[x.env]] for x in finished if by_env.get(x.env, x) is not x}


def _find_differences(a: Condition, b: Condition) -> set[str]:
    """Return the names of the settings and inputs that differ between `a` and `b`.

    A setting that both leave at its default is excluded, since a default such as δ depends on K.
    """
    return a.identity.find_differences(b.identity) - (a.identity.defaulted & b.identity.defaulted)


def _find_builtin_controls(condition: Condition, conditions: list[Condition]) -> list[Condition]:
    """Return the `conditions` that replace a user component of `condition` with a built-in.

    If any of them use the default built-in, return only those.
    """
    candidates = {}
    for other in conditions:
        replaced = condition.user_components - other.user_components
        if replaced and _find_differences(condition, other) <= replaced:
            candidates[other] = all(other.settings.get(x) == DEFAULTS[x] for x in replaced)
    return [other for other, is_default in candidates.items() if is_default] or list(candidates)


def _find_unshared_controls(condition: Condition, conditions: list[Condition]) -> list[Condition]:
    if not condition.settings.get("shared_seeds"):
        return []
    return [x for x in conditions if _find_differences(condition, x) == {"shared_seeds"}]
