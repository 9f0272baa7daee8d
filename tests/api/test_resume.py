"""`resume` produces the same results as an uninterrupted run."""

import os
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import read_results, train_small_run
from odd_envs import Point
from toy_envs import Toy

from kfold_np import InputError, evaluate, load, resume
from kfold_np.core.simple_baselines import ConstantBaseline
from kfold_np.storage.config_file import read_base_settings
from kfold_np.utils.files import lock_directory

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture
def model_path():
    return Path(shutil.copy(gym.make("Hopper-v5").unwrapped.fullpath, "model.xml")).absolute()


@pytest.fixture
def result_before_move(tmp_path):
    """Train and evaluate with a data file, then rename the project directory and chdir to it."""
    Path("project").mkdir()
    os.chdir("project")
    Path("scale.txt").write_text("2")
    run = train_small_run("odd_envs:Point-v0", env_kwargs={"file": "scale.txt"}, out="run")
    result = evaluate(run, episodes=2, workers=1)
    os.chdir(tmp_path)
    os.chdir(Path("project").rename("moved"))
    return result


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"algo": "ppo", "dtype": "float64"},
        {"preset": "tuned", "batch_size": 2500},
        {"K": 1, "baseline": "linear"},
    ],
    ids=str,
)
def test_resume_with_another_worker_count_gives_identical_results(settings):
    full = train_small_run("Hopper-v4", iterations=4, **settings)
    first_half = train_small_run("Hopper-v4", iterations=2, workers=2, **settings)
    assert resume(first_half.path, iterations=4, workers=1).config.iterations == 4
    assert read_results(first_half.path) == read_results(full.path)


@pytest.mark.parametrize("kept_length", [None, 5], ids=["complete row", "partial row"])
@pytest.mark.slow
def test_resume_discards_a_row_after_the_checkpoint(kept_length):
    run, other = train_small_run(), train_small_run(iterations=3, seed=1, batch_size=200)
    extra_row = (other.path / "progress.csv").read_bytes().splitlines(keepends=True)[-1]
    with (run.path / "progress.csv").open("ab") as log:
        log.write(extra_row[:kept_length])
    resume(run.path, iterations=3, workers=1)
    assert read_results(run.path) == read_results(train_small_run(iterations=3).path)


def test_resume_rejects_a_smaller_budget():
    with pytest.raises(InputError, match="already has 3 iterations"):
        resume(train_small_run(iterations=3).path, iterations=2)


def test_resume_of_a_finished_run_is_a_no_op():
    path = train_small_run().path
    expected = read_results(path)
    resume(path, workers=1)
    assert read_results(path) == expected


def test_resume_rejects_a_locked_directory():
    path = train_small_run().path
    with lock_directory(path), pytest.raises(InputError, match="another process"):
        resume(path, iterations=3)


def test_interrupted_write_preserves_the_last_checkpoint(monkeypatch):
    path = train_small_run().path / "checkpoint.npz"
    expected, replace_file = path.read_bytes(), os.replace

    def interrupt_checkpoint_write(source, target):
        if Path(target).name == path.name:
            raise KeyboardInterrupt
        return replace_file(source, target)

    monkeypatch.setattr(os, "replace", interrupt_checkpoint_write)
    with pytest.raises(KeyboardInterrupt):
        resume(path.parent, iterations=3, workers=1)
    assert path.read_bytes() == expected


@pytest.mark.slow
def test_best_checkpoint_after_resume_matches_uninterrupted_run():
    full, first_half = (train_small_run(iterations=n, batch_size=50) for n in (12, 7))
    resume(first_half.path, iterations=12, workers=1)
    assert load(first_half.path, "best").theta.tolist() == load(full.path, "best").theta.tolist()


def test_resume_with_python_objects_gives_identical_results():
    first_part, full = (
        train_small_run(Toy, ConstantBaseline(), horizon=5, iterations=n) for n in (2, 3)
    )
    resume(first_part.path, env=Toy, baseline=ConstantBaseline(), iterations=3, workers=1)
    assert read_results(first_part.path) == read_results(full.path)


def test_resume_command_rejects_a_run_with_python_objects(cli):
    run = train_small_run(Toy, ConstantBaseline(), horizon=5)
    status, _, stderr = cli("resume", run.path, "--iterations", 3)
    assert status == 2
    assert "kfold_np.resume(path, env=..., baseline=...)" in stderr


def test_resume_finds_a_relative_model_path_from_another_directory(model_path):
    os.chdir(train_small_run("Hopper-v5", env_kwargs={"xml_file": "./model.xml"}).path)
    assert resume(".", iterations=3, workers=1).checkpoint.iteration == 3


def test_resume_rejects_an_edited_model_file(model_path):
    path = train_small_run("Hopper-v5", env_kwargs={"xml_file": "./model.xml"}).path
    expected = read_results(path)
    model_path.write_text(model_path.read_text().replace('gear="200.0"', 'gear="100.0"'))
    with pytest.raises(InputError, match=r"model\.xml has changed"):
        resume(path, iterations=3, workers=1)
    assert read_results(path) == expected


def test_resume_succeeds_after_project_directory_moves(result_before_move):
    assert resume("run", iterations=3, workers=1).checkpoint.iteration == 3


def test_evaluate_gives_the_same_result_after_project_directory_moves(result_before_move):
    assert evaluate("run", episodes=2, workers=1) == result_before_move


def test_config_file_has_relative_paths_after_project_directory_moves(result_before_move):
    assert read_base_settings(Path("run"))["env_kwargs"] == {"file": "scale.txt"}


def test_resume_ignores_a_file_that_the_environment_writes():
    def make_logging_env(log):
        Path(log).write_text(Path(log).read_text() + "created\n")
        return Point()

    Path("env.log").touch()
    run = train_small_run(make_logging_env, env_kwargs={"log": "env.log"}, horizon=5)
    assert resume(run.path, make_logging_env, iterations=3, workers=1).checkpoint.iteration == 3


@pytest.mark.parametrize(
    ("message", "wrap"),
    [
        ("observations", lambda env: gym.wrappers.TransformAction(env, np.tanh, None)),
        ("rewards", lambda env: gym.wrappers.TransformReward(env, np.negative)),
        ("time limit", lambda env: gym.wrappers.TimeLimit(env, 40)),
    ],
)
def test_resume_reports_the_difference_in_a_modified_environment(message, wrap):
    wrappers = [lambda env: env, wrap]

    def make_env():
        return wrappers[0](gym.wrappers.TimeLimit(Point(), 50))

    path = train_small_run(make_env).path
    wrappers.pop(0)
    with pytest.raises(InputError, match=f"{message}.* changed"):
        resume(path, make_env, iterations=3, workers=1)
