"""Naming and reuse of the run directories of a sweep."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import ROOT

from kfold_np import RunError, load, report
from kfold_np.experiments.directories import assign_directories
from kfold_np.experiments.grid import expand_grid
from kfold_np.experiments.inspection import RunRequest

STORED_RUN_SETTINGS = {
    "env": "Pendulum-v1",
    "K": 2,
    "horizon": 20,
    "policy_hidden": 4,
    "baseline_hidden": 4,
    "iterations": 2,
}
FORMAT_2_SETTINGS = STORED_RUN_SETTINGS | {"baseline_minibatch": 1000}


def get_new_names(**settings):
    requests = [RunRequest(config) for config in expand_grid(settings, {})]
    return [path.name for path in assign_directories(requests, Path("s"))]


def read_all_files():
    return {file: file.read_bytes() for file in Path("s").glob("*/*")}


def get_iteration_counts():
    return sorted(load(path).checkpoint.iteration for path in Path("s").glob("Cart*"))


def copy_stored_run(name):
    return shutil.copytree(ROOT / "tests/stored" / name, Path("s/old"))


def test_directory_name_lists_the_non_default_settings():
    names = get_new_names(env="E", K=[1, 2], method=["parameters", "gradients"])
    assert names == ["E_K1_seed0", "E_K2_seed0", "E_K2_method-gradients_seed0"]


def test_sanitized_directory_names_are_unique():
    names = get_new_names(env=["../a/b", "../a:b"], env_kwargs=[{"x": "/"}, {"x": "?"}])
    assert len(set(names)) == 4 and not any(name.startswith(".") for name in names)


@pytest.mark.parametrize("wider", [{"gamma": [0.9, 0.8], "steps": 20}, {"steps": [10, 20]}])
def test_run_directory_name_is_independent_of_the_grid_size(wider):
    narrow = {"env": "E", "gamma": 0.9, "steps": 10}
    assert set(get_new_names(**narrow)) < set(get_new_names(**narrow | wider))


def test_unversioned_environment_id_reuses_the_run(run_sweep):
    assert len(run_sweep(env=["CartPole", "CartPole-v1"])) == 1


@pytest.mark.parametrize("budgets", [[2, 4], [4, 2]])
@pytest.mark.slow
def test_sweep_reuses_the_stored_run_for_each_budget(run_sweep, budgets):
    run_sweep(iterations=budgets)
    files = read_all_files()
    for repeated in (4, 2, budgets[::-1]):
        run_sweep(iterations=repeated)
        assert read_all_files() == files


@pytest.mark.parametrize(
    ("budgets", "expected"), [([5, 2], [2, 5]), (5, [2, 5]), ([5, 4], [4, 5]), (1, [1, 2, 4])]
)
@pytest.mark.slow
def test_new_budget_extends_the_longest_unrequested_shorter_run(run_sweep, budgets, expected):
    run_sweep(iterations=[2, 4])
    run_sweep(iterations=budgets)
    assert get_iteration_counts() == expected


def test_sweep_reuses_a_renamed_run_directory(run_sweep):
    run_sweep()[0].rename("s/mine")
    assert run_sweep() == [Path("s/mine")]


@pytest.mark.parametrize(
    "settings",
    [
        {"tensorboard": True},
        {"keep_every": 1},
        {"backend": "gymnasium"},
        {"num_envs": 3},
        {"action_masks": False},
        {"min_episodes": 2},
        {"ppo_lr": 0.5},
        {"max_kl": 0.15, "shared_seeds": True},
    ],
    ids=str,
)
@pytest.mark.slow
def test_equivalent_settings_reuse_the_finished_run(run_sweep, settings):
    paths, files = run_sweep(), read_all_files()
    assert run_sweep(**settings) == paths and read_all_files() == files


def test_action_masks_setting_creates_separate_run_if_the_task_has_masks(run_sweep):
    assert len(run_sweep(env="Taxi", action_masks=[True, False])) == 2


def test_run_with_integer_stored_as_float_is_reused(run_sweep):
    (path,) = run_sweep(batch_size=None)
    content = json.loads((path / "config.json").read_text())
    (path / "config.json").write_text(json.dumps(content | {"batch_size": 5000.0}))
    assert run_sweep(batch_size=None) == [path]


def test_finished_format_2_run_is_reused(run_sweep, caplog):
    path, files = copy_stored_run("format-2"), read_all_files()
    assert run_sweep(**FORMAT_2_SETTINGS) == [path] and read_all_files() == files
    assert "shared_seeds=false" in caplog.text


def test_extended_format_2_run_is_still_reused(run_sweep):
    path = copy_stored_run("format-2")
    for _ in range(2):
        assert run_sweep(**FORMAT_2_SETTINGS | {"iterations": 3}) == [path]


def test_format_2_run_is_not_reused_for_explicit_shared_seeds(run_sweep):
    path = copy_stored_run("format-2")
    assert run_sweep(**FORMAT_2_SETTINGS, shared_seeds=True) != [path]


def test_format_2_run_is_pooled_with_new_seeds(run_sweep):
    copy_stored_run("format-2")
    run_sweep(**FORMAT_2_SETTINGS, shared_seeds=False, baseline_rate=1, max_kl=0.085, seed=[0, 1])
    assert [(x["label"], x["seeds"]) for x in report("s")] == [("K=2", 2)]


def test_labels_distinguish_the_default_max_kl_of_two_releases(run_sweep):
    copy_stored_run("format-2")
    run_sweep(**FORMAT_2_SETTINGS, shared_seeds=False, baseline_rate=1, seed=1)
    assert len({x["label"] for x in report("s")}) == 2


def test_format_1_run_with_earlier_defaults_is_a_separate_condition(run_sweep):
    copy_stored_run("format-1")
    run_sweep(**STORED_RUN_SETTINGS)
    assert [x["label"] for x in report("s")] == [
        "K=2 baseline_rate=1.0 max_kl=0.15 cg_stride=1",
        "K=2 shared_seeds baseline_rate=0.5 baseline_minibatch=500 cg_stride=4",
    ]


def test_format_1_run_is_extended_with_its_stored_settings(run_sweep):
    path = copy_stored_run("format-1")
    earlier = {"max_kl": 0.15, "baseline_minibatch": None, "cg_stride": 1, "iterations": 3}
    assert run_sweep(**STORED_RUN_SETTINGS | earlier) == [path]
    assert load(path).checkpoint.iteration == 3


def test_task_dependent_lambda_is_not_in_the_label(run_sweep):
    settings = {"env": ["CartPole-v1", "Hopper-v5"], "preset": "tuned", "K": 1}
    paths = run_sweep(**settings)
    assert len({load(path).config.gae_lambda for path in paths}) == 2
    assert run_sweep(**settings) == paths
    assert [x["label"] for x in report("s")] == ["K=1", "K=1"]


@pytest.mark.slow
def test_run_without_updates_is_replaced(run_sweep, monkeypatch):
    with monkeypatch.context() as broken:
        broken.setattr("kfold_np.training.loop.run_iteration", lambda *_: 1 / 0)
        broken.setattr("toy_envs.Toy.compute_reward", lambda self, action: 7.0)
        with pytest.raises(RunError, match="1 of 1 runs failed"):
            run_sweep(env="toy_envs:Toy-v0")
    run_sweep(env="toy_envs:Toy-v0")
    (condition,) = report("s")
    assert condition["auc_mean"] < 0
