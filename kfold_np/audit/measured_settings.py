"""The settings that a measured audit accepts, and how they combine with a stored run's."""

from collections.abc import Collection

from kfold_np.config.options import format_flag
from kfold_np.config.settings import Config, Settings, get_sections, merge_settings, parse_setting
from kfold_np.errors import InputError
from kfold_np.utils.imports import is_import_path

# The settings that `audit_run` accepts in addition to the flags of `audit RUN`.
KEYWORD_ONLY_SETTINGS = {
    "preset",
    "env_kwargs",
    "horizon",
    "same_batch",
    "anneal_to",
    "anneal_steps",
}


def get_flag_settings() -> set[str]:
    """Return the settings that are flags of `audit RUN`."""
    sections = get_sections()
    names = {*sections["advantages"], *sections["baseline"], *sections["step"]}
    names |= {"K", "method", "algo", "algo_kwargs", "seed", "batch_size", "min_episodes"}
    names |= {"shared_seeds", "backend", "workers", "num_envs"}
    return names - {"same_batch", "advantages", "advantages_kwargs"}


def build_audit_config(stored: Settings, changes: Settings) -> Config:
    """Override the `stored` settings with `changes`, and reset those that `changes` invalidates."""
    changes = {name: parse_setting(name, value) for name, value in changes.items()}
    settings = dict(stored)
    if changes.keys() & {"max_kl", "vpg_lr", "ppo_lr"}:
        settings["anneal_to"] = 1  # An explicit step size is not annealed.
    if "K" in changes:
        settings["same_batch"] = False
    for plugin in ("baseline", "algo"):
        if changes.get(plugin, stored[plugin]) != stored[plugin]:
            settings[f"{plugin}_kwargs"] = None
    return Config(**merge_settings(settings, changes))


def reject_ignored_settings(
    names: Collection[str], config: Config, object_kinds: Collection[str]
) -> None:
    """Raise an InputError if one of the settings `names` cannot affect an audit of `config`.

    `object_kinds` are the keywords of `audit_run` that received a Python object.
    """
    for name in sorted(set(names) - get_flag_settings() - KEYWORD_ONLY_SETTINGS):
        raise InputError(f"the setting {name} has no effect on an audit: remove it")
    if "rule" in object_kinds:  # A plugin may read any setting.
        return
    # A baseline plugin may read the MLP's settings. A built-in rule's unused settings stay unused.
    is_plugin = "baseline" in object_kinds or is_import_path(config.baseline)
    builtin = config.with_settings(baseline="mlp" if is_plugin else config.baseline, narrow_to=1)
    # `min_episodes` and `center` are unused only when implied. `load_baseline` checks kwargs.
    unused = builtin.get_unused_settings() - {"min_episodes", "center", "baseline_kwargs"}
    for name in sorted(unused.intersection(names)):
        raise InputError(
            f"{format_flag(name)} has no effect on an audit with --algo {config.algo}, "
            f"--baseline {config.baseline} and --K {config.K}: remove it"
        )
