"""The number N of episodes in each batch of a run."""

from functools import partial

import pytest
from helpers import train_small_run
from odd_envs import BimodalLength

from kfold_np import InputError
from kfold_np.core.batch_sizing import LengthHistory, choose_episode_count

pytestmark = pytest.mark.usefixtures("no_figures")


def test_episode_count_depends_only_on_earlier_batches():
    log = train_small_run(batch_size=300, iterations=5, K=1).progress
    counts, lengths = log["episodes"], log["length_mean"]
    for i in range(2, 5):
        history = LengthHistory(counts[i - 1], lengths[i - 1], lengths[i - 2])
        mean_length = history.predict_mean_length(horizon=500, update_count=i)
        assert counts[i] == choose_episode_count(history, mean_length, 300, min_count=1)


@pytest.mark.parametrize(
    ("history", "update_count", "expected"),
    [
        pytest.param(LengthHistory(50, 20, 20), 9, 50, id="constant length"),
        pytest.param(LengthHistory(50, 20, 10), 9, 26, id="increase, rounded to even"),
        pytest.param(LengthHistory(50, 80, 20), 9, 10, id="increase up to the horizon"),
        pytest.param(LengthHistory(50, 10, 20), 9, 50, id="decrease is ignored"),
        pytest.param(LengthHistory(5, 1, 1), 9, 20, id="bounded growth"),
        pytest.param(LengthHistory(50, 20, 21), 1, 20, id="first update"),
    ],
)
def test_episode_count_is_computed_from_predicted_episode_length(history, update_count, expected):
    mean_length = history.predict_mean_length(100, update_count)
    assert choose_episode_count(history, mean_length, batch_size=1000, min_count=1) == expected


def test_step_count_includes_the_pilot_batch():
    # Each episode has 2 steps, and the pilot batch's size doubles until it is 16 episodes.
    assert train_small_run("toy_envs:Toy-v0", K=1).progress["steps"].tolist() == [132, 232]


@pytest.mark.slow
def test_batch_size_below_episode_length_gives_k_complete_episodes():
    log = train_small_run("Pendulum-v1", horizon=1000, workers=2, iterations=1).progress
    assert (log["episodes"][0], log["length_mean"][0]) == (4, 1000)


def test_min_episodes_overrides_batch_size():
    assert train_small_run(batch_size=1, min_episodes=8).progress["episodes"].tolist() == [8, 8]


def test_min_episodes_beyond_the_memory_limit_is_rejected():
    with pytest.raises(InputError, match=r"GB.*--min-episodes"):
        train_small_run("Pendulum-v1", horizon=2000, min_episodes=10**5, policy_hidden=(2048, 64))


@pytest.mark.slow
@pytest.mark.parametrize("probability", [0.25, 0.02])
def test_batch_size_is_bounded_with_rare_long_episodes(probability):
    for seed in range(8):
        env = partial(BimodalLength, probability)
        log = train_small_run(env, horizon=50, batch_size=250, iterations=3, seed=seed).progress
        assert (log["episodes"] * log["length_mean"]).max() < 4 * 250
