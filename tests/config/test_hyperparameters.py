"""Every hyperparameter is passed to its component. Cases are generated from its declaration."""

from functools import cache
from tempfile import TemporaryDirectory

import pytest
from helpers import train_small_run
from odd_envs import Point

from kfold_np import Config
from kfold_np.config.hyperparameters import BUILTIN_BASELINES, BUILTIN_RULES, DEFAULTS, OPTIONS
from kfold_np.config.task_defaults import TASK_DEPENDENT_SETTINGS
from kfold_np.utils.parsing import parse_boolean

pytestmark = pytest.mark.usefixtures("no_figures")
BASE_SETTINGS = {"horizon": 5, "batch_size": 40, "anneal_steps": 1000, "policy_hidden": 8}
# Settings for a run's inputs, budget, execution or output, which other test modules cover.
EXCLUDED_SETTINGS = {
    *("env", "action_masks", "init_from", "preset", "steps", "iterations"),
    *("advantages", "advantages_kwargs", "algo_kwargs", "baseline_kwargs"),
    *("backend", "num_envs", "keep_every", "tensorboard", "workers", "out"),
}
ALTERNATIVE_VALUES = {
    "algo": "ppo",
    "baseline": "linear",
    "baseline_rate": 1.0,
    "batch_size": 3,
    "dtype": "float64",
    "env_kwargs": '{"reward_scale": -1}',
    "method": "gradients",
    "min_episodes": 20,
    "shared_seeds": False,
    "vpg_lr": 1e-3,
}
PREREQUISITES = {"same_batch": {"K": 1}, "narrow_to": {"anneal_steps": 100}}
# The setting that selects each built-in component.
SELECTORS = dict.fromkeys(BUILTIN_RULES, "algo") | dict.fromkeys(BUILTIN_BASELINES, "baseline")


@cache
def compute_trained_parameters(**settings):
    with TemporaryDirectory() as output_directory:
        run = train_small_run(Point, **BASE_SETTINGS | settings, out=output_directory)
    return run.theta.tolist()


def get_alternative_value(name):
    if name in ALTERNATIVE_VALUES:
        return ALTERNATIVE_VALUES[name]
    if OPTIONS[name].parser is parse_boolean:
        return not DEFAULTS[name]
    return 0.5 if type(DEFAULTS[name]) is float or name in TASK_DEPENDENT_SETTINGS else 3


@pytest.mark.parametrize(
    ("name", "component"),
    [
        (name, component)
        for name, option in OPTIONS.items()
        if name not in EXCLUDED_SETTINGS
        for component in option.used_by or [None]
    ],
)
@pytest.mark.slow
def test_each_setting_changes_the_trained_parameters(name, component):
    settings = {SELECTORS[component]: component} if component else PREREQUISITES.get(name, {})
    changed = settings | {name: get_alternative_value(name)}
    assert compute_trained_parameters(**changed) != compute_trained_parameters(**settings)


@pytest.mark.parametrize("component", SELECTORS)
def test_settings_reported_as_unused_do_not_change_the_trained_parameters(component):
    settings = {SELECTORS[component]: component}
    unused = [name for name in Config(**settings).get_unused_settings() if OPTIONS[name].used_by]
    changed = settings | {name: get_alternative_value(name) for name in unused}
    assert unused
    assert compute_trained_parameters(**changed) == compute_trained_parameters(**settings)


def test_config_docstring_lists_every_setting():
    assert [name for name in OPTIONS if f"\n{name}=" not in Config.__doc__] == []


def test_assignment_to_a_misspelled_setting_is_rejected():
    with pytest.raises(AttributeError, match="gama"):
        Config().gama = 0.5
