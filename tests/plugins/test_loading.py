"""Importing a plugin, and binding its parameters."""

import json
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import gymnasium as gym
import pytest
from helpers import SMALL_FLAGS, SMALL_SETTINGS, read_results, train_small_run
from user_plugins import MeanRegressor, take_wrapped_trpo_step

from kfold_np import Config, InputError, evaluate, resume, train
from kfold_np.core.steps import Step

if TYPE_CHECKING:
    from decimal import Decimal as Undefined

pytestmark = pytest.mark.usefixtures("no_figures")
CONFIG = Config(env="CartPole-v1", iterations=1, **SMALL_SETTINGS)


# The name in these annotations does not exist at run time, so evaluating one raises NameError.
def make_annotated_env(render_mode: Undefined | None = None) -> Undefined:
    return gym.make("CartPole-v1")


def take_annotated_step(L: Undefined, rng, max_kl: Undefined) -> Undefined:
    return Step(L.theta)


def compute_annotated_advantages(batch: Undefined) -> Undefined:
    return batch.rewards


class AnnotatedRegressor(MeanRegressor):
    def __init__(self, gamma: Undefined):
        super().__init__(scale=gamma)


class CompiledAdvantages:
    """A callable without an inspectable signature, like a C extension function."""

    @property
    def __signature__(self):
        raise ValueError("no signature found")

    def __call__(self, batch):
        return batch.rewards


@pytest.mark.parametrize(
    "components",
    [
        {"env": make_annotated_env},
        {"rule": take_annotated_step},
        {"rule": partial(take_annotated_step, max_kl=1)},
        {"advantages": compute_annotated_advantages},
        {"baseline": AnnotatedRegressor},
    ],
    ids=["env", "rule", "partial rule", "advantages", "baseline"],
)
def test_annotations_are_not_evaluated(components):
    run = resume(train(CONFIG, **components).path, **components, iterations=2, workers=1)
    assert run.checkpoint.iteration == 2


def test_evaluate_ignores_factory_annotations():
    run = train(CONFIG, lambda: gym.make("CartPole-v1"))
    assert evaluate(run, make_annotated_env, episodes=1, workers=1)["episodes"] == 1


@pytest.mark.parametrize(
    "function",
    [
        pytest.param(lambda steps: steps.rewards, id="name of a setting"),
        pytest.param(lambda batch=None: batch.rewards, id="default"),
        pytest.param(lambda *args, **kwargs: args[0].rewards, id="variadic"),
        pytest.param(CompiledAdvantages(), id="no signature"),
    ],
)
def test_batch_is_passed_by_position(function):
    expected = train(CONFIG, advantages=lambda batch: batch.rewards).theta
    assert train(CONFIG, advantages=function).theta.tolist() == expected.tolist()


def test_required_parameter_receives_the_annealed_setting():
    settings = {"max_kl": 0.02, "anneal_steps": 100}
    run = train_small_run(algo="user_plugins:take_wrapped_trpo_step", **settings)
    assert read_results(run.path) == read_results(train_small_run(**settings).path)


def test_parameter_with_a_default_ignores_the_setting():
    run = train_small_run(rule_object=take_wrapped_trpo_step, damping=50)
    assert run.theta.tolist() == train_small_run(damping=0.1).theta.tolist()


def test_argument_bound_by_partial_overrides_the_setting():
    run = train_small_run(rule_object=partial(take_wrapped_trpo_step, max_kl=1e-4))
    assert 0 < run.progress["kl"].max() < 1e-4


def test_unknown_required_parameter_prints_single_line_error(cli):
    flags = ["--env", "CartPole-v1", *SMALL_FLAGS, "--algo", "user_plugins:take_scaled_step"]
    status, _, stderr = cli(*flags)
    assert (status, stderr.count("\n")) == (2, 1)
    assert "take_scaled_step requires the parameter 'step_size'" in stderr


@pytest.mark.parametrize(
    ("components", "message"),
    [
        ({"rule": lambda L: None}, r"cannot call the step rule <lambda> with \(L, rng\)"),
        ({"rule": lambda L, *, rng: None}, "cannot call the step rule"),
        ({"rule": lambda L, rng, max_kl, /: None}, "cannot call the step rule"),
        ({"advantages": lambda: None}, r"cannot call the advantage function .* \(batch\)"),
        ({"advantages": lambda batch, beta: None}, "requires the parameter 'beta'"),
        ({"baseline": lambda depth: None}, "requires the parameter 'depth'"),
        ({"rule": lambda L, rng, workers: None}, "requires the parameter 'workers'"),
    ],
)
def test_incompatible_signature_is_rejected_before_writing(components, message):
    with pytest.raises(InputError, match=message):
        train(CONFIG, **components)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algo": "trpoo"}, "trpo, tnpg, vpg, ppo or module:name"),
        ({"algo": "user_plugins:missing"}, "cannot import 'user_plugins:missing'"),
        ({"algo": "math:pi"}, "math:pi must be callable"),
        ({"baseline": "math:pi"}, "math:pi has no method 'fit'"),
        ({"baseline": "math:sqrt"}, "cannot call the baseline math:sqrt"),
        ({"baseline": "sklearn.preprocessing:StandardScaler"}, "has no method 'predict'"),
    ],
)
def test_error_message_includes_the_invalid_plugin_name(settings, message):
    with pytest.raises(InputError, match=message):
        train_small_run(**settings)


def test_module_in_the_working_directory_is_imported(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("local_rules.py").write_text("from user_plugins import take_zero_step")
    assert not train_small_run(algo="local_rules:take_zero_step").progress["kl"].any()


def test_resume_prints_the_modules_that_it_imports(cli):
    run = train_small_run(algo="user_plugins:take_zero_step")
    assert "Importing the module 'user_plugins'" in cli("resume", run.path, "--workers", 1)[1]


def test_eval_imports_no_plugin(cli):
    path = train_small_run().path / "config.json"
    plugins = {"algo": "missing:a", "baseline": "missing:B", "advantages": "missing:c"}
    path.write_text(json.dumps(json.loads(path.read_text()) | plugins))
    assert cli("eval", path.parent, "--workers", 1)[0] == 0
