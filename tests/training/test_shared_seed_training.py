"""Shared seeds, reward centering and the action scale, through `train`."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from helpers import read_results, train_small_run
from numpy.testing import assert_allclose

from kfold_np import Config, InputError, evaluate, load, resume, train
from kfold_np.storage.best_checkpoint import BestCheckpointTracker

pytestmark = pytest.mark.usefixtures("no_figures")
INVENTORY = "kfold_np:Inventory-v0"


class TrackingEnv(gym.Env):
    """Ten steps with the reward offset − (action − obs)², for observations near `target`."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)

    def __init__(self, offset=0.0, bounds=(-1, 1), target=0.0, target_range=0.5):
        self.action_space = gym.spaces.Box(*bounds, (1,), np.float64)
        self.offset, self.target_bounds = offset, (target - target_range, target + target_range)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs, self.step_count = self.np_random.uniform(*self.target_bounds, 1), 0
        return self.obs, {}

    def step(self, action):
        reward = self.offset - float(action[0] - self.obs[0]) ** 2
        self.obs, self.step_count = (
            self.np_random.uniform(*self.target_bounds, 1),
            self.step_count + 1,
        )
        return self.obs, reward, self.step_count == 10, False, {}


def record_first_batch(**settings):
    batches = []

    def record_batch(batch):
        batches.append(batch)
        return batch.rewards

    config = Config(iterations=1, batch_size=100, workers=1, shared_seeds=True, **settings)
    train(config, env=TrackingEnv, advantages=record_batch)
    return batches[0]


@pytest.mark.parametrize("K", [2, 3, 4])
def test_episode_inputs_are_identical_only_within_a_seed_group(K):
    batch = record_first_batch(K=K)
    inputs = batch.obs.reshape(-1, K, 10)
    assert batch.groups.tolist() == (np.arange(batch.N) // K).tolist()
    assert (inputs == inputs[:, :1]).all()
    assert len(np.unique(inputs[:, 0, 0])) == batch.N // K


def test_episodes_of_a_group_have_independent_action_noise():
    actions = record_first_batch(K=4).actions
    assert len(np.unique(actions)) == actions.size


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"env": "CartPole-v1"}, True),
        ({"env": "CartPole-v1", "K": 1, "shared_seeds": True}, False),
        ({"env": "CartPole-v1", "shared_seeds": False}, False),
        ({"env": "CartPole-v1", "preset": "poster-tnpg"}, False),
        ({"env": "CartPole-v1", "preset": "tuned"}, True),
        ({"env": "CartPole-v1", "advantages": "kfold_np.audit.published:rloo"}, False),
        ({"env": "CartPole-v1", "baseline": "none"}, False),
        ({"env": "InvertedPendulum-v5"}, False),
        ({"env": "InvertedPendulum-v5", "shared_seeds": True}, True),
    ],
    ids=str,
)
def test_shared_seeds_default_depends_on_k_and_the_task(settings, expected):
    run = train_small_run(iterations=1, **settings)
    assert run.config.shared_seeds is expected
    assert run.progress["episodes"][0] == run.progress["groups"][0] * (4 if expected else 1)


@pytest.mark.parametrize(
    "settings",
    [
        *({"algo": algo, "method": "gradients"} for algo in ("trpo", "tnpg", "vpg", "ppo")),
        *({"baseline": name} for name in ("mlp", "linear", "constant", "none")),
        {"baseline": "sklearn.linear_model:Ridge"},
        {"K": 2},
        {"preset": "tuned"},
    ],
    ids=str,
)
@pytest.mark.slow
def test_residuals_are_correlated_within_groups_on_an_input_driven_task(settings):
    run = train_small_run(
        "kfold_np:Market-v0", shared_seeds=True, horizon=20, batch_size=400, **settings
    )
    assert run.progress["seed_correlation"].min() > 0.2


@pytest.mark.parametrize("env", ["Taxi-v4", "CartPole-v1"])
def test_shared_seeds_train_with_masks_or_unequal_lengths(env):
    log = train_small_run(env).progress
    assert (log["episodes"] == 4 * log["groups"]).all()
    assert np.isfinite(log["seed_correlation"]).all()


@pytest.mark.parametrize("K", [2, 4])
def test_resume_restores_the_statistics_of_earlier_batches(K):
    expected = train_small_run(INVENTORY, K=K, horizon=10, iterations=3)
    interrupted = train_small_run(INVENTORY, K=K, horizon=10, iterations=2)
    assert read_results(resume(interrupted.path, iterations=3, workers=1).path) == read_results(
        expected.path
    )


def test_best_checkpoint_standard_error_is_clustered_by_seed_group():
    log = {"episodes": [400], "groups": [100], "return_mean": [5.0], "return_std": [10.0]}
    assert BestCheckpointTracker(log).scores == [4.0]


@pytest.mark.parametrize("offset", [100, 10_000])
@pytest.mark.parametrize(
    "settings", [{}, {"K": 1}, {"shared_seeds": False}, {"preset": "tuned"}], ids=str
)
@pytest.mark.slow
def test_training_is_invariant_to_a_reward_offset(offset, settings):
    expected, actual = (
        train_small_run(partial(TrackingEnv, x), iterations=3, dtype="float64", **settings)
        for x in (0, offset)
    )
    assert_allclose(actual.theta, expected.theta, atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "low", "high"),
    [
        ({"bounds": (-1e10, 1e10)}, 0.1, 2),
        ({"bounds": (-1e10, 1e10), "offset": 1e4}, 0.1, 2),
        ({"bounds": (0, 3200), "target": 20, "target_range": 5}, 12, 200),
        ({"bounds": (-1000, 1000), "target_range": 500}, 100, 1000),
        ({"bounds": (-1000, 1000), "target": -500, "target_range": 0}, 1000, 1000),
        ({"bounds": (-1000, 1000), "target_range": 0}, 1000, 1000),
        ({"bounds": (-10, 10)}, 10, 10),
    ],
    ids=str,
)
def test_scaled_action_bound_is_within_expected_range(arguments, low, high):
    run = train_small_run(partial(TrackingEnv, **arguments), iterations=1)
    assert low <= run.config.action_scale * arguments["bounds"][1] <= high


def test_stored_policy_preserves_its_action_scale():
    factory = partial(TrackingEnv, bounds=(-1e10, 1e10))
    run = load(train_small_run(factory).path)
    assert abs(run.policy([0.3])[0]) < 2
    assert evaluate(run, env=factory, episodes=2, workers=1)["return_mean"] > -20


def test_init_from_rejects_mismatched_action_scale():
    source = train_small_run(TrackingEnv, action_scale=0.5)
    with pytest.raises(InputError, match=r"--action-scale is 0.25, .* has 0.5"):
        train_small_run(TrackingEnv, init_from=source.path, action_scale=0.25)
