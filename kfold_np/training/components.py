"""The components that a user can replace, resolved once at the start of a run."""

from collections.abc import Callable
from typing import Any, NamedTuple

from kfold_np.config.hyperparameters import OPTIONS
from kfold_np.config.settings import UNSTORED_SETTINGS, Config
from kfold_np.core.steps import StepRule
from kfold_np.envs.factory import EnvFactory
from kfold_np.errors import InputError
from kfold_np.plugins.loading import (
    BaselineFactory,
    Factory,
    get_plugin_name,
    is_builtin,
    load_advantage_function,
    load_baseline,
    load_rule,
)

PLUGIN_SETTINGS = OPTIONS.keys() - UNSTORED_SETTINGS  # A plugin may require these by name.


class UserComponents(NamedTuple):
    """The Python objects passed to `train`. Each overrides the corresponding `Config` setting."""

    env: EnvFactory | None = None
    baseline: Any = None
    rule: StepRule | None = None
    advantages: Callable[..., Any] | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the components that are not None, keyed by their `train` keyword."""
        return {kind: value for kind, value in self._asdict().items() if value is not None}


class Plugins(NamedTuple):
    build_baseline: BaselineFactory
    build_rule: Factory[StepRule]
    build_advantage_function: Factory[Callable[..., Any]] | None
    user_names: dict[str, str]  # The names of the user-defined components, by `train` keyword.


def load_plugins(config: Config, components: UserComponents) -> Plugins:
    targets = {"baseline": config.baseline, "rule": config.algo, "advantages": config.advantages}
    targets |= components.to_dict()
    targets.pop("env", None)
    advantages, baseline_kwargs = None, config.baseline_kwargs
    if targets["advantages"] is not None:
        advantages = load_advantage_function(
            targets["advantages"], PLUGIN_SETTINGS, config.advantages_kwargs
        )
        targets["baseline"], baseline_kwargs = "none", None
    elif config.advantages_kwargs:
        raise InputError(f"--advantages-kwargs {config.advantages_kwargs} requires --advantages")
    is_fit_reused = config.K == 1 or config.gae_lambda != 1 or config.bootstrap
    return Plugins(
        load_baseline(targets["baseline"], PLUGIN_SETTINGS, baseline_kwargs, is_fit_reused),
        load_rule(targets["rule"], PLUGIN_SETTINGS, config.algo_kwargs),
        advantages,
        {k: get_plugin_name(x) for k, x in targets.items() if x is not None and not is_builtin(x)},
    )
