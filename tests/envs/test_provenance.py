"""Only unmodified Gymnasium environments use multiple instances or the batched backend."""

import os
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import wraps
from pathlib import Path

import gymnasium as gym
import mujoco
import pytest
from gymnasium.envs.classic_control import AcrobotEnv
from gymnasium.envs.mujoco import MujocoEnv
from gymnasium.envs.mujoco.hopper_v5 import HopperEnv
from helpers import IMPORT_PATH, read_results, train_small_run
from rollout_helpers import make_task, open_sampler, open_task

from kfold_np import InputError

pytestmark = pytest.mark.usefixtures("no_figures")
HOPPER_DEFAULTS = HopperEnv.__init__.__defaults__
GYMNASIUM_IDS = [
    env_id
    for env_id, spec in gym.registry.items()
    if str(spec.entry_point).startswith("gymnasium.envs.")
]


def wrap_function(function):
    """Return a wrapper with the same behavior and metadata, but a different code object."""
    return wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))


def register_hopper_variant(monkeypatch, **changes):
    spec = replace(gym.spec("Hopper-v5"), id="Variant-v0", **changes)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    return spec.id


def run_script(source, *import_directories):
    """Run `source` in a subprocess, and return its stdout split on whitespace."""
    import_path = os.pathsep.join([*map(str, import_directories), IMPORT_PATH])
    environment = os.environ | {"PYTHONPATH": import_path}
    command = [sys.executable, "-c", f"from rollout_helpers import *\n{source}"]
    return subprocess.check_output(command, env=environment, text=True).split()


@pytest.fixture
def gymnasium_copy(tmp_path):
    """Provide a writable copy of the installed gymnasium package."""
    return Path(shutil.copytree(gym.__path__[0], tmp_path / "site" / "gymnasium"))


@pytest.mark.parametrize("env_id", GYMNASIUM_IDS)
@pytest.mark.slow
def test_gymnasium_environment_remains_builtin_after_use(env_id):
    try:
        with open_task(env_id, horizon=2) as (task, (env,)):
            pickle.dumps(env)
    except InputError as error:
        if isinstance(error.__cause__, ImportError | gym.error.DependencyNotInstalled):
            pytest.skip(str(error))
        raise
    assert task.is_builtin
    assert make_task(env_id, horizon=2).is_builtin


def test_new_id_for_gymnasium_class_is_builtin(monkeypatch):
    env_id = register_hopper_variant(monkeypatch, entry_point=HopperEnv, kwargs={"frame_skip": 2})
    assert make_task(env_id).is_builtin


@pytest.mark.parametrize(
    ("env_id", "owner", "name"),
    [
        ("Hopper-v5", HopperEnv, "step"),
        ("Hopper-v5", HopperEnv, "__init__"),
        ("Hopper-v5", HopperEnv, "control_cost"),
        ("Hopper-v5", HopperEnv, "do_simulation"),  # An override of an inherited method.
        ("Hopper-v5", MujocoEnv, "do_simulation"),
        ("Hopper-v5", gym.Env, "reset"),
        ("Hopper-v5", gym.wrappers.TimeLimit, "step"),
        ("Hopper-v5", gym, "make"),
        ("Hopper-v5", gym.utils.seeding, "np_random"),
        ("Hopper-v5", mujoco, "mj_step"),
        ("Acrobot-v1", gym.envs.classic_control.acrobot, "rk4"),
        ("CartPole-v1", gym.envs.classic_control.utils, "maybe_parse_reset_bounds"),
    ],
    ids=lambda value: getattr(value, "__name__", value),
)
@pytest.mark.slow
def test_patched_function_disables_fast_paths(monkeypatch, env_id, owner, name):
    monkeypatch.setattr(owner, name, wrap_function(getattr(owner, name)))
    with open_sampler(env_id, horizon=2, workers=2) as sampler:
        assert (sampler.is_batched, sampler.instance_count) == (False, 1)


@pytest.mark.parametrize(
    ("env_id", "owner", "name", "value"),
    [
        ("Acrobot-v1", AcrobotEnv, "LINK_MASS_1", 2.0),
        ("Acrobot-v1", AcrobotEnv, "AVAIL_TORQUE", [-2.0, 0.0, 2.0]),
        ("Acrobot-v1", gym.envs.classic_control.acrobot, "pi", 3.0),
        ("Hopper-v5", HopperEnv, "is_healthy", True),
        ("Hopper-v5", HopperEnv, "healthy_reward", property(lambda self: 5.0)),
        ("Hopper-v5", HopperEnv.__init__, "__defaults__", ("walker2d.xml", *HOPPER_DEFAULTS[1:])),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_patched_value_disables_fast_paths(monkeypatch, env_id, owner, name, value):
    monkeypatch.setattr(owner, name, value)
    assert not make_task(env_id, horizon=2).is_builtin


def test_mujoco_callback_disables_fast_paths():
    mujoco.set_mjcb_contactfilter(lambda model, data, geom1, geom2: 0)
    try:
        assert not make_task("Hopper-v5", horizon=2).is_builtin
    finally:
        mujoco.set_mjcb_contactfilter(None)


@pytest.mark.slow
def test_patched_method_determines_rewards(monkeypatch):
    monkeypatch.setattr(HopperEnv, "_get_rew", lambda *_: (2.0, {}))
    progress = train_small_run("Hopper-v5", workers=2).progress
    assert progress["return_mean"] == pytest.approx(2 * progress["length_mean"])


@pytest.mark.slow
def test_entry_point_that_edits_model_determines_physics(monkeypatch):
    def make_low_gravity_hopper():
        env = HopperEnv()
        env.model.opt.gravity[2] = -2
        return env

    env_id = register_hopper_variant(monkeypatch, entry_point=make_low_gravity_hopper)
    actual = read_results(train_small_run(env_id).path)
    assert actual == read_results(train_small_run(env_id, backend="gymnasium").path)
    assert (
        actual["log length_mean"]
        != read_results(train_small_run("Hopper-v5").path)["log length_mean"]
    )


def test_time_limit_inside_entry_point_applies(monkeypatch):
    env_id = register_hopper_variant(
        monkeypatch, entry_point=lambda: gym.make("Swimmer-v5", max_episode_steps=20)
    )
    assert train_small_run(env_id).progress["length_mean"].tolist() == [20, 20]


def test_registered_wrapper_modifies_training_rewards(monkeypatch):
    wrapper = gym.wrappers.ClipReward.wrapper_spec(max_reward=0.0)
    run = train_small_run(register_hopper_variant(monkeypatch, additional_wrappers=(wrapper,)))
    assert run.progress["return_mean"].max() <= 0


def test_subclass_with_gymnasium_module_name_is_not_builtin(monkeypatch):
    subclass = type("HopperEnv", (HopperEnv,), {"__module__": HopperEnv.__module__})
    monkeypatch.setattr(f"{HopperEnv.__module__}.HopperEnv", subclass)
    assert not make_task("Hopper-v5", horizon=2).is_builtin


@pytest.mark.slow
def test_base_class_replaced_before_import_is_not_builtin():
    source = """
import gymnasium.envs.mujoco as package
package.MujocoEnv = type("CustomEnv", (package.MujocoEnv,), {"__module__": "__main__"})
print(make_task("Hopper-v5").is_builtin)
"""
    assert run_script(source) == ["False"]


@pytest.mark.slow
def test_only_environment_with_edited_source_is_not_builtin(gymnasium_copy):
    path = gymnasium_copy / "envs" / "classic_control" / "cartpole.py"
    path.write_text(path.read_text().replace("self.gravity = 9.8", "self.gravity = 1.6"))
    source = 'print(make_task("CartPole-v1").is_builtin, make_task("Pendulum-v1").is_builtin)'
    assert run_script(source, gymnasium_copy.parent) == ["False", "True"]


@pytest.mark.slow
def test_batched_backend_matches_gymnasium_on_edited_asset(gymnasium_copy):
    path = gymnasium_copy / "envs" / "mujoco" / "assets" / "hopper.xml"
    body = '<body pos="0.1 0 0.3"><freejoint/><geom size="0.1" conaffinity="1"/></body>'
    path.write_text(path.read_text().replace("</worldbody>", body + "</worldbody>"))
    source = """
actual, expected = sample_on_both_backends("Hopper-v5")
assert_results_equal(actual, expected)
print(actual.batch.obs.shape[1])
"""
    # A free joint adds 13 observation dimensions.
    assert run_script(source, gymnasium_copy.parent) == [str(11 + 13)]
