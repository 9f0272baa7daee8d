"""`load`, and the `Run` that it returns."""

from pathlib import Path

import numpy as np
import pytest
from helpers import train_small_run
from user_plugins import take_zero_step

from kfold_np import InputError, evaluate, load
from kfold_np.core.steps import Step
from kfold_np.storage.best_checkpoint import BestCheckpointTracker

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture
def scripted_run(no_figures):
    """The reward is −a², and checkpoints 1 to 4 have the constant actions 3, 0, 2 and 3."""
    actions = iter([3.0, 0.0, 2.0, 3.0])

    def set_constant_action(L, rng):
        theta = np.zeros_like(L.theta)
        theta[-2:] = next(actions), -5  # The output bias, and log σ.
        return Step(theta)

    return train_small_run("toy_envs:Toy-v0", rule_object=set_constant_action, K=1, iterations=4)


def add_checkpoint_arrays(save, arrays):
    path = train_small_run().path / "checkpoint.npz"
    with np.load(path) as archive:
        stored = dict(archive)
    save(path, **stored, **arrays)
    return path.parent


@pytest.mark.parametrize("iteration", [2, "2", np.int64(2)], ids=repr)
@pytest.mark.slow
def test_intermediate_checkpoint_equals_final_checkpoint_of_shorter_run(iteration):
    kept = load(train_small_run(iterations=4, keep_every=2).path, iteration)
    assert kept.theta.tolist() == train_small_run(iterations=2).theta.tolist()


@pytest.mark.parametrize("iteration", [2, 4], ids=["best", "latest"])
@pytest.mark.slow
def test_checkpoint_without_a_numbered_file_is_found_by_iteration(scripted_run, iteration):
    assert load(scripted_run.path, iteration).checkpoint.iteration == iteration


@pytest.mark.parametrize(
    ("iteration", "message"),
    [
        (3, "no checkpoint of iteration 3"),
        (-1, "iteration must be a non-negative integer or best"),
        ("latest", "iteration must be a non-negative integer or best"),
    ],
)
@pytest.mark.slow
def test_unavailable_iteration_is_rejected(scripted_run, iteration, message):
    with pytest.raises(InputError, match=message):
        load(scripted_run.path, iteration)


def test_best_checkpoint_precedes_the_highest_scoring_progress_row(scripted_run):
    best = load(scripted_run.path, "best")
    assert best.measured_by["iteration"] == scripted_run.progress["return_mean"].argmax() + 1
    assert evaluate(best, episodes=2, workers=1)["return_mean"] > -1e-3


def test_latest_checkpoint_has_no_progress_row(scripted_run):
    assert scripted_run.measured_by is None


def test_eval_prints_the_progress_row_of_the_best_checkpoint(scripted_run, cli):
    _, stdout, _ = cli("eval", scripted_run.path, "--iteration", "best", "--workers", 1)
    assert "row 3 measured" in stdout


@pytest.mark.parametrize(
    ("means", "episode_count", "expected"),
    [
        ([1, 1, 99, 1, 1, 5, 5, 5, 5, 0, 0], 4, 5),
        ([99, 1, 5, 5, 5, 0], 4, 5),
        ([1, 1, 99, 1, 5, 5, 5], 50, 99),
    ],
)
def test_outlier_return_scores_highest_only_with_large_episode_count(
    means, episode_count, expected
):
    log = {"episodes": [episode_count] * len(means), "return_std": [0] * len(means)}
    scores = BestCheckpointTracker(log | {"return_mean": means}).scores
    assert means[np.argmax(scores)] == expected


def test_unknown_checkpoint_array_is_not_read():
    path = add_checkpoint_arrays(np.savez, {"unknown": np.array([print], object)})
    assert load(path).checkpoint.iteration == 2


@pytest.mark.slow
def test_highly_compressed_checkpoint_is_rejected():
    arrays = {"baseline.0.x": np.zeros(12 * 10**7, np.uint8)}
    with pytest.raises(InputError, match="times the file size"):
        load(add_checkpoint_arrays(np.savez_compressed, arrays))


def test_policy_returns_identical_actions_for_batched_observations():
    policy, obs = train_small_run("Pendulum-v1", horizon=20).policy, [0.6, 0.8, 3.0]
    assert policy(np.tile(obs, (2, 1))).tolist() == [policy(obs).tolist()] * 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "TRPO"),
        ({"algo": "user_plugins:take_zero_step"}, "user_plugins:take_zero_step"),
        ({"rule_object": take_zero_step}, "take_zero_step"),
    ],
)
def test_plot_title_names_the_step_rule(settings, expected):
    title = train_small_run(**settings).plot().get_suptitle()
    assert title == f"CartPole-v1, {expected}, K = 4, seed 0"


@pytest.mark.slow
def test_plot_saves_to_a_string_path():
    train_small_run().plot("curves.png")
    assert Path("curves.png").read_bytes().startswith(b"\x89PNG")
