"""Expanding lists of values into the configurations of a grid."""

from collections.abc import Iterable, Mapping
from itertools import islice, product
from math import prod
from numbers import Number
from typing import Any

from kfold_np.config.hyperparameters import OPTIONS
from kfold_np.config.options import format_flag
from kfold_np.config.settings import Config, Settings, merge_settings, parse_setting
from kfold_np.errors import InputError
from kfold_np.training.input_files import make_paths_absolute
from kfold_np.utils.parsing import format_value, parse_layer_sizes

MAX_RUNS = 20_000
PLUGIN_SETTINGS = ("algo", "baseline", "advantages")


def expand_grid(settings: Mapping[str, Any], base: Settings) -> list[Config]:
    """Return `base` overridden by each combination of the values in `settings`, sorted by seed."""
    axes = {name: parse_axis(name, values) for name, values in settings.items()}
    if (size := prod(map(len, axes.values()))) > MAX_RUNS:
        raise InputError(f"the grid has {size:,} runs, and the limit is {MAX_RUNS:,}")
    configs = []
    for values in product(*axes.values()):
        combination = merge_settings(base, dict(zip(axes, values)))
        # If the grid has both K = 1 and K > 1, --same-batch applies only to the K = 1 runs.
        if 1 in axes.get("K", []) and combination["K"] > 1:
            combination["same_batch"] = False
        if combination.get("env") is None:
            raise InputError("--env requires at least one id, such as --env Hopper-v4 Walker2d-v4")
        configs.append(make_paths_absolute(_reset_unused_settings(Config(**combination))))
    for plugin in PLUGIN_SETTINGS:
        name = f"{plugin}_kwargs"
        if any(axes.get(name, [])) and not any(getattr(config, name) for config in configs):
            raise InputError(f"{format_flag(name)} requires a plugin: --{plugin} module:name")
    distinct = {format_value(config.to_dict()): config for config in configs}
    return sorted(distinct.values(), key=lambda config: config.seed)


def parse_axis(name: str, value: Any) -> list[Any]:
    """Parse `value` as a scalar or an iterable. Layer sizes such as (64, 64) are one value."""
    is_iterable = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
    values = list(islice(value, MAX_RUNS + 1)) if is_iterable else [value]
    if not values:
        raise InputError(f"{format_flag(name)} requires at least one value")
    if len(values) > MAX_RUNS:
        raise InputError(f"{format_flag(name)} has more values than the limit of {MAX_RUNS:,} runs")
    takes_layer_sizes = name in OPTIONS and OPTIONS[name].parser is parse_layer_sizes
    if takes_layer_sizes and isinstance(values[0], Number):
        values = [values]
    return [parse_setting(name, x) for x in values]


def _reset_unused_settings(config: Config) -> Config:
    """Reset the unused settings of `config`, such as `algo_kwargs` with a built-in step rule."""
    defaults = Config(preset=config.preset)
    unused = config.get_unused_settings()
    return config.with_settings(**{name: getattr(defaults, name) for name in unused})
