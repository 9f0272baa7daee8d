"""`Config`, the requested settings, and `ResolvedConfig`, with all defaults resolved."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from difflib import get_close_matches
from typing import Any, Self

from kfold_np.config.hyperparameters import DEFAULT_STEPS, DEFAULTS, OPTIONS, Hyperparameters
from kfold_np.config.options import format_flag
from kfold_np.config.presets import PRESETS
from kfold_np.errors import InputError
from kfold_np.utils.imports import is_import_path
from kfold_np.utils.parsing import parse_value

Settings = dict[str, Any]  # Maps each `Config` field name to its value.
UNSTORED_SETTINGS = ("out", "workers")  # These settings do not affect the result.
BUDGET_SETTINGS = ("steps", "iterations")


@dataclass(frozen=True, kw_only=True)
class Config(Hyperparameters):
    """Config(env="Hopper-v4", K=4). Keywords override the preset, which overrides the defaults."""

    def __new__(cls, **keywords: Any) -> Self:
        # The generated __init__ cannot distinguish an omitted keyword from one at its default.
        config = super().__new__(cls)
        vars(config)["_explicit"] = {name: parse_setting(name, x) for name, x in keywords.items()}
        return config

    def __post_init__(self) -> None:
        explicit = self.get_explicit_settings()
        vars(self).update(PRESETS.get(explicit.get("preset", ""), {}) | explicit)
        if self.steps is None and self.iterations is None:
            vars(self)["steps"] = DEFAULT_STEPS
        if self.same_batch and self.K != 1:
            raise InputError(f"--same-batch requires --K 1, got --K {self.K}")

    def get_explicit_settings(self) -> Settings:
        """Return the settings that were passed as keywords."""
        return dict(vars(self)["_explicit"])

    def with_settings(self, **changes: Any) -> Self:
        """Return a copy with `changes`. Unlike `dataclasses.replace`, keep defaults implicit."""
        return type(self)(**self.get_explicit_settings() | changes)

    def to_dict(self) -> Settings:
        """Return the settings that are stored with a run."""
        return {name: x for name, x in asdict(self).items() if name not in UNSTORED_SETTINGS}

    def is_budget_exhausted(self, iteration_count: int, step_count: int) -> bool:
        return self.get_budget_fraction(iteration_count, step_count) >= 1

    def get_budget_fraction(self, iteration_count: int, step_count: int) -> float:
        """Return the larger of the fractions of `iterations` and `steps` that are complete."""
        if iteration_count == 0:  # Every run performs at least one update after the pilot batch.
            return 0.0
        counts_and_limits = (iteration_count, self.iterations), (step_count, self.steps)
        return max(count / limit for count, limit in counts_and_limits if limit)

    def get_bias_flags(self) -> list[str]:
        """Return the flags in use that bias the gradient."""
        names = (name for name, option in OPTIONS.items() if option.biased)
        return [format_flag(name) for name in names if getattr(self, name) != DEFAULTS[name]]

    def get_import_paths(self) -> dict[str, str]:
        """Return the module:name of each user component, by its keyword of `train`."""
        names = {"env": self.env, "rule": self.algo, "advantages": self.advantages}
        names["baseline"] = None if self.advantages else self.baseline
        return {kind: name for kind, name in names.items() if name and is_import_path(name)}

    def get_imported_modules(self) -> list[str]:
        paths = self.get_import_paths().values()
        return list(dict.fromkeys(path.partition(":")[0] for path in paths))

    def get_unused_settings(self) -> set[str]:
        """Return the settings that cannot affect the result, if no Python object is passed."""
        plugin_kinds = self.get_import_paths().keys() - {"env"}
        is_unused = {
            "method": self.K == 1,
            "shared_seeds": self.K == 1,
            "baseline": self.advantages is not None,
            "algo_kwargs": "rule" not in plugin_kinds,
            "baseline_kwargs": "baseline" not in plugin_kinds,
            "advantages_kwargs": "advantages" not in plugin_kinds,
        }
        if not plugin_kinds:  # A plugin may read any setting.
            is_unused |= {
                name: not {self.algo, self.baseline} & set(option.used_by)
                for name, option in OPTIONS.items()
                if option.used_by
            }
            has_fixed_rate = self.algo == "ppo" or (self.algo == "vpg" and self.vpg_lr is not None)
            is_unused |= {
                "max_kl": has_fixed_rate and not self.match_kl,
                "anneal_steps": self.anneal_to == self.narrow_to == 1,
                "min_episodes": self.min_episodes <= self.K,
                "center": self.whiten,
            }
        return {name for name in is_unused if is_unused[name]}


@dataclass(frozen=True, kw_only=True)
class ResolvedConfig(Config):
    """A `Config` whose task-dependent defaults are resolved, such as `run.config`.

    `log_std` stays None if the policy's σ comes from `init_from`.
    """

    batch_size: int = field()
    gamma: float = field()
    gae_lambda: float = field()
    max_kl: float = field()
    damping: float = field()
    narrow_to: float = field()
    shared_seeds: bool = field()
    action_scale: float = field()


def get_sections() -> dict[str, list[str]]:
    """Return the names of the settings in each section of --help."""
    sections: dict[str, list[str]] = {}
    for name, option in OPTIONS.items():
        if option.section:
            names = sections[option.section] = []
        names.append(name)
    return sections


def is_nullable(name: str) -> bool:
    return OPTIONS[name].nullable or OPTIONS[name].default is None


def parse_setting(name: str, value: Any) -> Any:
    if name not in OPTIONS:
        matches = get_close_matches(name, OPTIONS, n=1) or OPTIONS.keys() & {name.upper()}
        raise InputError(f"unknown setting {name!r}" + "".join(f": try {x!r}" for x in matches))
    if value is None and is_nullable(name):
        return None
    return parse_value(format_flag(name), OPTIONS[name].parser, value)


def merge_settings(stored: Settings, flags: Mapping[str, Any]) -> Settings:
    """Override `stored` with the preset in `flags`, then with the other values in `flags`.

    A budget (`steps` or `iterations`) in `flags` replaces the budget in `stored`.
    """
    has_new_budget = any(flags.get(name) for name in BUDGET_SETTINGS)
    budget = dict.fromkeys(BUDGET_SETTINGS) if has_new_budget else {}
    preset = PRESETS.get(parse_setting("preset", flags.get("preset")), {})
    return stored | preset | budget | dict(flags)


Config.__doc__ = f"{Config.__doc__}\n\n" + "\n".join(
    f"{name}={option.default!r}: {option.help}" for name, option in OPTIONS.items()
)
