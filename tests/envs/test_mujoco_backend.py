"""The batched backend's rollouts match Gymnasium's numerically."""

from functools import partial
from pathlib import Path

import gymnasium as gym
import mujoco
import numpy as np
import pytest
from helpers import train_small_run
from numpy.testing import assert_array_equal
from rollout_helpers import (
    KEY,
    assert_batch_has_fields,
    assert_results_equal,
    make_request,
    make_task,
    open_sampler,
    run_reference_loop,
    sample_on_both_backends,
)

from kfold_np import InputError, evaluate
from kfold_np.envs.backend import count_diverged
from kfold_np.envs.mujoco.model_optimization import optimize_model

pytestmark = pytest.mark.usefixtures("no_figures")
ASSET_DIRECTORY = Path(gym.__path__[0], "envs", "mujoco", "assets")
COMMON_KWARGS = {"exclude_current_positions_from_observation": False, "ctrl_cost_weight": 0.3}
HEALTH_KWARGS = {"terminate_when_unhealthy": False, "healthy_reward": 2.5}
ZERO_CONTACT_WEIGHT_KWARGS = {"contact_cost_range": [0.5, 10], "contact_cost_weight": 0}
IDS_WITH_KWARGS = [
    *(
        (f"{name}-v{version}", COMMON_KWARGS | HEALTH_KWARGS)
        for name in ("Hopper", "Ant", "Humanoid")
        for version in (4, 5)
    ),
    ("Swimmer-v5", COMMON_KWARGS | {"frame_skip": 2, "forward_reward_weight": 3}),
    ("HalfCheetah-v4", COMMON_KWARGS | {"forward_reward_weight": -1}),
    ("Hopper-v5", {"healthy_state_range": [-2, 3], "healthy_angle_range": [-9, 9]}),
    ("Hopper-v5", {"healthy_z_range": [5, 6], "ctrl_cost_weight": 0}),
    ("Walker2d-v5", {"healthy_z_range": [1.2, 2], "reset_noise_scale": 0.05}),
    ("Walker2d-v5", {"xml_file": "walker2d.xml", "frame_skip": 1}),
    ("Ant-v4", {"use_contact_forces": True, "contact_force_range": [-2, 3]}),
    ("Ant-v5", {"include_cfrc_ext_in_observation": False, "main_body": 2}),
    ("Ant-v5", {"contact_force_range": [None, 1], "main_body": "aux_1"}),
    ("Ant-v5", {"contact_force_range": [0.5, None], "contact_cost_weight": 0}),
    ("Humanoid-v5", {"include_cvel_in_observation": False, "contact_cost_range": [0.01, 0.1]}),
    ("Humanoid-v5", {"include_cfrc_ext_in_observation": False}),
    ("Humanoid-v5", {"contact_cost_range": [None, 10]}),
    ("Humanoid-v5", ZERO_CONTACT_WEIGHT_KWARGS),
    ("Humanoid-v5", ZERO_CONTACT_WEIGHT_KWARGS | {"include_cfrc_ext_in_observation": False}),
]
FREE_BODY = '<body pos="0.1 0 0.3"><freejoint/><geom size="0.1" conaffinity="1"/></body>'
# String substitutions to apply to hopper.xml.
MODEL_EDITS = {
    "free body": {"</worldbody>": FREE_BODY + "</worldbody>"},
    "sleep": {
        '<body name="torso"': '<body name="torso" sleep="allowed"',
        "</worldbody>": '</worldbody><option sleep_tolerance="100"><flag sleep="enable"/></option>',
        'integrator="RK4"': 'integrator="Euler"',
    },
    "solver": {'integrator="RK4"': 'integrator="implicitfast" solver="CG" cone="elliptic"'},
    "gravity": {'integrator="RK4"': 'integrator="RK4" gravity="1 0 -3"'},
    "control range": {'ctrlrange="-1.0 1.0"': 'ctrlrange="-0.3 2.0"'},
    "activation state": {"<motor ctrl": '<general dyntype="filter" dynprm="0.05" ctrl'},
}


def write_edited_model(file_name, replacements):
    """Return the `env_kwargs` that select an edited copy of one of Gymnasium's models."""
    xml = (ASSET_DIRECTORY / file_name).read_text()
    for old, new in replacements.items():
        assert old in xml
        xml = xml.replace(old, new)
    Path(file_name).write_text(xml)
    return {"xml_file": str(Path(file_name).absolute())}


def write_unstable_model(name):
    """Write a model whose actuator forces make the simulation diverge."""
    return write_edited_model(f"{name}.xml", {"<motor ": '<general gainprm="1e9" '})


@pytest.mark.slow
@pytest.mark.parametrize("version", [4, 5])
@pytest.mark.parametrize(
    "name", ["Hopper", "Walker2d", "HalfCheetah", "Swimmer", "Ant", "Humanoid"]
)
def test_batched_backend_matches_gymnasium(name, version):
    can_terminate = name not in ("HalfCheetah", "Swimmer")
    episode_count = 8 if can_terminate else 3
    actual, expected = sample_on_both_backends(f"{name}-v{version}", episode_count=episode_count)
    assert_results_equal(actual, expected)
    assert actual.batch.terminated.any() == can_terminate


@pytest.mark.parametrize(("env_id", "env_kwargs"), IDS_WITH_KWARGS, ids=str)
@pytest.mark.slow
def test_batched_backend_matches_gymnasium_with_env_kwargs(env_id, env_kwargs):
    assert_results_equal(*sample_on_both_backends(env_id, env_kwargs, horizon=50))


@pytest.mark.parametrize("max_episode_steps", [-1, 7])
def test_batched_backend_applies_max_episode_steps(max_episode_steps):
    env_kwargs = {"max_episode_steps": max_episode_steps}
    assert_results_equal(*sample_on_both_backends("Hopper-v5", env_kwargs))


@pytest.mark.parametrize("edit", MODEL_EDITS)
def test_batched_backend_matches_gymnasium_on_edited_model(edit):
    env_kwargs = write_edited_model("hopper.xml", MODEL_EDITS[edit]) | HEALTH_KWARGS
    assert_results_equal(*sample_on_both_backends("Hopper-v5", env_kwargs, horizon=60))


@pytest.mark.slow
@pytest.mark.parametrize(
    "env_id", ["Hopper-v5", "Walker2d-v4", "Walker2d-v5", "HalfCheetah-v5", "Ant-v5"]
)
def test_declared_contact_pairs_give_identical_physics_in_any_pose(env_id):
    env, rng = make_task(env_id, horizon=1).make_instance().unwrapped, np.random.default_rng(0)
    optimized_model, contact_pairs = optimize_model(env), set()
    for _ in range(300):
        pose = env.init_qpos + rng.uniform(0, 3) * rng.normal(size=env.model.nq)
        final_poses = []
        for model in (env.model, optimized_model):
            data = mujoco.MjData(model)
            data.qpos = pose
            mujoco.mj_forward(model, data)
            contact_pairs |= set(map(tuple, data.contact.geom))
            mujoco.mj_step(model, data, 5)
            final_poses.append(data.qpos)
        assert_array_equal(*final_poses)
    assert len(contact_pairs) == optimized_model.npair >= env.model.ngeom - 1


@pytest.mark.parametrize("source", ["HumanoidStandup-v5", partial(gym.make, "Hopper-v5")])
def test_other_environments_use_gymnasium_backend(source):
    with open_sampler(source, horizon=5) as sampler:
        assert not sampler.is_batched


@pytest.mark.parametrize(("env_id", "name"), [("Hopper-v5", "hopper"), ("Humanoid-v5", "humanoid")])
def test_batched_backend_matches_gymnasium_after_divergence(env_id, name):
    env_kwargs = write_unstable_model(name) | HEALTH_KWARGS
    actual, expected = sample_on_both_backends(env_id, env_kwargs, horizon=6)
    assert_results_equal(actual, expected)
    assert count_diverged(actual.infos) == 3


def test_diverged_episode_matches_reference_loop():
    env_kwargs = write_unstable_model("hopper") | HEALTH_KWARGS
    factory = partial(gym.make, "Hopper-v5", max_episode_steps=6, **env_kwargs)
    with open_sampler(factory) as sampler:
        request = make_request(sampler.task, 3)
        batch = sampler.sample_batch(request).batch
    assert_batch_has_fields(batch, run_reference_loop(factory(), request.actor, KEY, 3))


def test_every_diverged_episode_is_counted():
    run = train_small_run("Hopper-v5", env_kwargs=write_unstable_model("hopper"), horizon=6)
    assert_array_equal(run.progress["diverged"], run.progress["episodes"])
    assert evaluate(run, episodes=3, workers=1)["diverged"] == 3


def test_divergence_is_not_attributed_to_later_episodes():
    class DivergesOnce(gym.Wrapper):
        is_armed = False

        def step(self, action):
            if DivergesOnce.is_armed:
                self.unwrapped.data.qvel[:], DivergesOnce.is_armed = 1e12, False
            return self.env.step(action)

    with open_sampler(lambda: DivergesOnce(gym.make("Hopper-v5")), horizon=6) as sampler:
        DivergesOnce.is_armed = True
        infos = sampler.sample_batch(make_request(sampler.task, 3)).infos
    assert [info.has_diverged for info in infos] == [True, False, False]


def test_divergence_writes_no_mujoco_log(capfd):
    sample_on_both_backends("Hopper-v5", write_unstable_model("hopper"), horizon=6)
    assert capfd.readouterr() == ("", "")
    assert [path.name for path in Path().iterdir()] == ["hopper.xml"]


@pytest.mark.parametrize("actuator_count", [1, 3])
def test_actuator_without_control_range_is_rejected(actuator_count):
    xml = (ASSET_DIRECTORY / "hopper.xml").read_text()
    xml = xml.replace('<motor ctrllimited="true" ctrlrange="-.4 .4"/>', "")
    xml = xml.replace('ctrllimited="true" ctrlrange="-1.0 1.0"', "", actuator_count)
    Path("model.xml").write_text(xml)
    with pytest.raises(InputError, match=r"dimensions \[0.*ctrlrange"):
        train_small_run("Hopper-v5", env_kwargs={"xml_file": "./model.xml"})


def test_mujoco_timers_are_disabled_only_during_rollouts():
    with open_sampler("Hopper-v4", horizon=3, batched=False) as sampler:
        sampler.sample_batch(make_request(sampler.task, 1))
        env = sampler.local.backend.envs[0].unwrapped
        assert not env.data.timer.duration.any()
        env.step(np.zeros(3))
        assert env.data.timer.duration.any()
