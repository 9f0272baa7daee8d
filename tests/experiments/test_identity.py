"""`sweep`, `report` and `resume` identify runs by the contents of their inputs."""

import json
import shutil
import sys
import tracemalloc
from functools import partial
from pathlib import Path

import pytest
from helpers import ROOT, SMALL_FLAGS, train_small_run
from identity_envs import Offset

from kfold_np import InputError, load, report, resume
from kfold_np.core.steps import Step

ENV = "identity_envs:Offset-v0"
# Arguments that reference data/a.txt, whose content does not affect the environment fingerprint.
UNREAD_INPUTS = [
    {"inputs": "data/a.txt"},
    {"inputs": ["data/a.txt"]},
    {"inputs": {"train": [{"source": "data/a.txt"}]}},
    {"inputs": "./data"},
    {"inputs": {"data_dir": "data"}},
]


@pytest.fixture(autouse=True)
def data_file():
    path = Path("data/a.txt")
    path.parent.mkdir()
    path.write_text("0")
    return path


def take_scaled_step(L, rng, rate):
    return Step(L.theta + rate * L.gradient())


def get_seed_counts(directory="runs"):
    return [condition["seeds"] for condition in report(directory)]


def test_report_compares_only_runs_on_the_same_data(run_sweep, data_file):
    settings = {"env": ENV, "env_kwargs": {"data_file": str(data_file)}, "seed": [0, 1]}
    run_sweep(**settings, K=1)
    data_file.write_text("100")
    run_sweep(**settings, K=[1, 4])
    result = report("s")
    assert len({condition["label"] for condition in result}) == 3
    assert [abs(row["difference"]) < 20 for row in result.comparisons] == [True, True]


def test_explicit_control_with_different_input_data_is_flagged(run_sweep, data_file):
    settings = {"env": ENV, "env_kwargs": {"data_file": str(data_file)}}
    run_sweep(**settings, K=1)
    data_file.write_text("100")
    run_sweep(**settings, K=4)
    default = report("s")
    assert default.comparisons == []
    assert "env differs" in report("s", against=default[0]["label"]).comparisons[0]["flags"]


@pytest.mark.parametrize("env_kwargs", UNREAD_INPUTS, ids=str)
@pytest.mark.slow
def test_sweep_reuses_only_the_run_with_the_same_file_content(run_sweep, data_file, env_kwargs):
    original = run_sweep(env=ENV, env_kwargs=env_kwargs)
    data_file.write_text("1")
    assert run_sweep(env=ENV, env_kwargs=env_kwargs) != original
    data_file.write_text("0")
    assert run_sweep(env=ENV, env_kwargs=env_kwargs) == original


@pytest.mark.parametrize("env_kwargs", UNREAD_INPUTS, ids=str)
def test_resume_rejects_an_edited_file(data_file, env_kwargs):
    path = train_small_run(ENV, env_kwargs=env_kwargs).path
    data_file.write_text("1")
    with pytest.raises(InputError, match=r"data.* has changed"):
        resume(path, iterations=3, workers=1)


def test_sweep_reuses_runs_after_project_directory_moves(run_sweep, monkeypatch):
    settings = {"env": ENV, "env_kwargs": {"inputs": ["data/a.txt"]}}
    paths = run_sweep(**settings)
    Path("moved").mkdir()
    for name in ("s", "data"):
        shutil.move(name, "moved")
    monkeypatch.chdir("moved")
    assert run_sweep(**settings, iterations=2) == paths


@pytest.mark.parametrize("log_after", [0, 15], ids=["during checks", "during training"])
@pytest.mark.slow
def test_output_directory_is_not_an_input(run_sweep, log_after):
    settings = {"env": ENV, "env_kwargs": {"log_dir": "./data", "log_after": log_after}}
    paths = run_sweep(**settings, seed=[0, 1], iterations=2)
    assert run_sweep(**settings, seed=[0, 1], iterations=3) == paths
    assert get_seed_counts("s") == [2]


def test_file_is_hashed_in_bounded_memory(data_file):
    with data_file.open("wb") as file:
        file.truncate(100 * 2**20)
    tracemalloc.start()
    try:
        run = train_small_run(ENV, env_kwargs={"inputs": str(data_file)}, iterations=1)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert "file.inputs" in run.record["environment"] and peak_bytes < 80 * 2**20


def test_sweep_retrains_after_its_init_from_source_is_resumed(run_sweep):
    source = train_small_run().path
    first = run_sweep(init_from=source, K=1)
    assert run_sweep(init_from=source, K=1) == first
    resume(source, iterations=3, workers=1)
    assert first[0] not in run_sweep(init_from=source, K=[1, 4])
    assert [len(condition["comparisons"]) for condition in report("s").details] == [0, 0, 1]


def test_resume_does_not_require_the_init_from_source():
    source = train_small_run().path
    path = train_small_run(init_from=source).path
    shutil.rmtree(source)
    assert resume(path, iterations=3, workers=1).checkpoint.iteration == 3


def test_sweep_retrains_after_the_environment_is_edited(run_sweep, monkeypatch):
    paths = run_sweep(env=ENV)
    monkeypatch.setattr(Offset, "terminal_reward", 1000.0)
    assert run_sweep(env=ENV) != paths


def test_resume_rejects_a_new_terminal_reward(monkeypatch):
    path = train_small_run(ENV).path
    monkeypatch.setattr(Offset, "terminal_reward", 1000.0)
    with pytest.raises(InputError, match="rewards for the same seed and actions have changed"):
        resume(path, iterations=3, workers=1)


def test_run_that_restarts_records_its_new_inputs(run_sweep, data_file):
    settings = {"env": ENV, "env_kwargs": {"inputs": str(data_file)}}
    (path,) = run_sweep(**settings)
    for file in [*path.glob("*.npz"), path / "progress.csv"]:
        file.unlink()
    data_file.write_text("1")
    resume(path, workers=1)
    assert run_sweep(**settings) == [path]


def test_sweep_retrains_after_a_plugin_is_edited(run_sweep, monkeypatch):
    monkeypatch.syspath_prepend(".")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    paths = []
    for factor in (1, 1, 2):
        Path("edited_plugin.py").write_text(f"def f(batch):\n    return {factor} * batch.rewards")
        paths += run_sweep(advantages="edited_plugin:f")
        del sys.modules["edited_plugin"]
    assert paths[0] == paths[1] != paths[2]


def test_nondeterministic_constructor_is_not_detected_as_modification(run_sweep):
    settings = {"env": "identity_envs:RandomOffset-v0", "seed": [0, 1]}
    assert run_sweep(**settings) == run_sweep(**settings)
    assert get_seed_counts("s") == [2]


@pytest.mark.parametrize(("seed_count", "expected"), [(2, [1, 1]), (3, [3])])
def test_report_infers_a_nondeterministic_constructor_from_three_seeds(seed_count, expected):
    for seed in range(seed_count):
        train_small_run("identity_envs:RandomOffset-v0", seed=seed, iterations=1)
    assert get_seed_counts() == expected


@pytest.mark.parametrize(("name", "run_count"), [("Offset", 1), ("IgnoresSeed", 2)])
def test_num_envs_creates_separate_run_only_if_episodes_are_dependent(run_sweep, name, run_count):
    assert len(run_sweep(env=f"identity_envs:{name}-v0", num_envs=[None, 1, 2])) == run_count


@pytest.mark.parametrize("keyword", ["offset", "log_after"])
@pytest.mark.slow
def test_different_partial_factories_are_separate_conditions(keyword):
    for seed in range(4):
        train_small_run(partial(Offset, **{keyword: seed % 2}), seed=seed, iterations=1)
    assert get_seed_counts() == [2, 2]


def test_different_partial_rules_are_separate_conditions():
    for seed in range(4):
        train_small_run(rule_object=partial(take_scaled_step, rate=seed % 2 / 100), seed=seed)
    assert get_seed_counts() == [2, 2]


def test_python_object_is_compared_with_the_default():
    train_small_run()
    train_small_run(rule_object=partial(take_scaled_step, rate=0.01))
    row = report("runs").comparisons[0]
    assert "algo=take_scaled_step" in row["label"] and "algo=trpo" in row["control"]


@pytest.mark.parametrize(("rate", "seed_counts"), [(0.01, [2]), (0.02, [1, 1])])
def test_run_resumed_with_another_object_is_a_separate_condition(rate, seed_counts):
    rule = partial(take_scaled_step, rate=0.01)
    train_small_run(rule_object=rule, iterations=3)
    path = train_small_run(rule_object=rule, seed=1).path
    resume(path, rule=partial(take_scaled_step, rate=rate), iterations=3, workers=1)
    assert get_seed_counts() == seed_counts


@pytest.mark.parametrize("keep_every", [None, 1])
@pytest.mark.parametrize("command", ["train", "resume"])
@pytest.mark.slow
def test_retained_checkpoints_are_never_overwritten(cli, command, keep_every):
    path = train_small_run(keep_every=keep_every).path
    for name in ("checkpoint.npz", "progress.csv"):
        (path / name).unlink()
    files = {file: file.read_bytes() for file in path.iterdir()}
    train_arguments = ["--env", "CartPole-v1", *SMALL_FLAGS, "--iterations", 1, "--out"]
    status, _, _ = cli(*(train_arguments if command == "train" else ["resume"]), path)
    assert status == 2 and {file: file.read_bytes() for file in path.iterdir()} == files


def test_loading_config_of_an_earlier_release_reports_its_version(cli, caplog):
    status, _, error = cli("--config", ROOT / "tests/stored/format-1", "--workers", 1)
    assert status == 0 and "written by kfold-np 0.1.0" in error + caplog.text


@pytest.mark.slow
def test_integer_stored_as_float_is_still_a_default(cli):
    path = train_small_run(batch_size=None, iterations=1).path
    content = json.loads((path / "config.json").read_text())
    (path / "config.json").write_text(json.dumps(content | {"batch_size": 5000.0}))
    assert cli("--config", path, "--horizon", 600, "--workers", 1, "--out", "new")[0] == 0
    assert load("new").config.batch_size == 6000


def test_init_from_applies_an_explicit_log_std():
    source = train_small_run(ENV).path
    run = train_small_run(ENV, init_from=source, log_std=-4, std_rate=0)
    assert run.theta[-1] == run.config.log_std == -4


def test_init_from_rejects_mismatched_layer_sizes():
    source = train_small_run().path
    with pytest.raises(InputError, match=r"--policy-hidden is \(16,\).* has \(8,\)"):
        train_small_run(init_from=source, policy_hidden=16)
