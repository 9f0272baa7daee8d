"""Action masks in training, evaluation and the stored policy."""

from functools import partial

import gymnasium as gym
import imageio.v3 as iio
import numpy as np
import pytest
from gymnasium.spaces import Discrete, MultiBinary, MultiDiscrete
from helpers import SMALL_FLAGS, read_results, train_small_run
from masked_envs import JOB_COUNT, InfoMask, MethodMask, RandomMask
from toy_envs import Toy

from kfold_np import InputError, RunError, evaluate, load, resume

pytestmark = pytest.mark.usefixtures("no_figures")
ENV_IDS = [f"masked_envs:{source}Mask-v0" for source in ("Method", "Info", "Observation")]
METHOD_MASK_ID, _, OBSERVATION_MASK_ID = ENV_IDS
GRID_SPACE = MultiDiscrete([[2, 3], [1, 4]], start=[[0, -1], [5, 0]])


@pytest.mark.parametrize("env_id", ENV_IDS)
def test_training_selects_valid_actions_from_first_batch(env_id):
    assert train_small_run(env_id).progress["return_mean"].tolist() == [JOB_COUNT] * 2


@pytest.mark.parametrize("method", ["parameters", "gradients"])
@pytest.mark.parametrize("algo", ["trpo", "tnpg", "ppo", "vpg"])
@pytest.mark.slow
def test_each_step_rule_trains_with_action_masks(algo, method):
    env = partial(RandomMask, Discrete(4, start=-2))
    run = train_small_run(env, algo=algo, method=method, horizon=1, batch_size=200, iterations=3)
    assert (run.progress["kl"] > 0).all()
    # The valid actions are −2 and 0, and 0 has the higher reward.
    assert run.policy(np.zeros(1), action_mask=[1, 0, 1, 0]) == 0


@pytest.mark.parametrize(
    "space", [Discrete(5, start=-2), GRID_SPACE, MultiBinary(3), MultiBinary([2, 2])], ids=str
)
def test_each_discrete_space_trains_under_masks(space):
    assert (train_small_run(partial(RandomMask, space), horizon=5).progress["kl"] > 0).all()


@pytest.mark.parametrize(
    "format_mask",
    [
        pytest.param(tuple, id="tuple of arrays"),
        pytest.param(lambda masks: (tuple(masks[:2]), tuple(masks[2:])), id="nested tuples"),
        pytest.param(lambda masks: [mask.tolist() for mask in masks], id="nested lists"),
        pytest.param(lambda masks: np.concatenate(masks).tolist(), id="list"),
        pytest.param(lambda masks: np.concatenate(masks).astype(np.float32), id="floats"),
    ],
)
@pytest.mark.slow
def test_mask_format_does_not_change_result(format_mask):
    actual, expected = (
        train_small_run(partial(RandomMask, GRID_SPACE, formatter), horizon=5)
        for formatter in (format_mask, np.concatenate)
    )
    assert read_results(actual.path) == read_results(expected.path)


@pytest.mark.parametrize("env_class", [MethodMask, InfoMask])
def test_mask_is_read_through_wrappers(env_class):
    def make_wrapped_env():
        return gym.wrappers.FrameStackObservation(gym.wrappers.TimeLimit(env_class(), 20), 2)

    assert train_small_run(make_wrapped_env).progress["return_mean"].tolist() == [JOB_COUNT] * 2


def test_mask_of_outer_wrapper_takes_precedence():
    class ReversedActions(gym.ActionWrapper):
        def action(self, action):
            return JOB_COUNT - 1 - action

        def action_masks(self):
            return self.env.action_masks()[::-1]

    run = train_small_run(lambda: ReversedActions(MethodMask()))
    assert run.progress["return_mean"].tolist() == [JOB_COUNT] * 2


def test_mask_is_optional_in_first_info_dict():
    class NoInitialMask(InfoMask):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=seed)[0], {}

    run = train_small_run(NoInitialMask, num_envs=3)
    assert run.progress["return_mean"].tolist() == [JOB_COUNT] * 2


def test_entropy_counts_only_valid_actions():
    """The initial policy is nearly uniform over the 12, 11, …, 1 pending jobs."""
    expected = np.log(np.arange(1, JOB_COUNT + 1)).mean()
    entropy = train_small_run(METHOD_MASK_ID).progress["entropy"][0]
    assert entropy == pytest.approx(expected, abs=0.01)


def test_no_action_masks_disables_masks():
    with pytest.raises(RunError, match="is masked"):
        train_small_run(METHOD_MASK_ID, action_masks=False)


def test_header_reports_masks(cli):
    _, output, _ = cli("--env", METHOD_MASK_ID, *SMALL_FLAGS, "--iterations", 1, "--workers", 1)
    assert "action masks" in output


def test_resumed_run_uses_masks():
    run = resume(train_small_run(METHOD_MASK_ID).path, iterations=3, workers=1)
    assert run.progress["return_mean"].tolist() == [JOB_COUNT] * 3


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("env_id", ENV_IDS)
def test_evaluation_uses_masks(env_id, deterministic):
    result = evaluate(train_small_run(env_id).path, deterministic=deterministic, workers=1)
    assert result["return_min"] == JOB_COUNT


@pytest.mark.parametrize("env_id", ENV_IDS)
def test_video_uses_masks(env_id):
    evaluate(train_small_run(env_id).path, episodes=1, workers=1, video="episode.gif")
    assert len(iio.imread("episode.gif", index=None)) == JOB_COUNT


@pytest.mark.parametrize("rng", [None, np.random.default_rng(0)], ids=["mode", "sample"])
def test_stored_policy_applies_mask_argument(rng):
    policy = load(train_small_run(METHOD_MASK_ID).path).policy
    actions = [policy(np.ones(JOB_COUNT), rng, action_mask=mask) for mask in np.eye(JOB_COUNT)]
    assert actions == list(range(JOB_COUNT))


def test_stored_policy_applies_stacked_masks():
    policy = load(train_small_run(METHOD_MASK_ID).path).policy
    actions = policy(np.ones((JOB_COUNT, JOB_COUNT)), action_mask=np.eye(JOB_COUNT))
    assert actions.tolist() == list(range(JOB_COUNT))


def test_stored_policy_reads_mask_from_observation():
    policy = load(train_small_run(OBSERVATION_MASK_ID).path).policy
    masks = np.eye(JOB_COUNT, dtype=np.int8)
    actions = [policy({"pending_count": 1, "action_mask": mask}) for mask in masks]
    assert actions == list(range(JOB_COUNT))


def test_policy_with_continuous_actions_rejects_mask():
    with pytest.raises(InputError, match="requires discrete actions"):
        train_small_run(Toy).policy(np.zeros(2), action_mask=[True])


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        ([1, 1], "mask of 5 values.*got 2.*--no-action-masks"),
        ([0, 1, 2, 3, 4], "that are 0 or 1"),
        ([0, -np.inf, 0, 0, 0], "that are 0 or 1"),
        ({"first": [1, 1]}, "mask of 5 values"),
        ([1, 1, 0, 0, 0], "allows no action"),
    ],
)
def test_invalid_mask_is_rejected(mask, message):
    with pytest.raises(InputError, match=message):
        train_small_run(partial(RandomMask, MultiDiscrete([2, 3]), lambda _: mask), horizon=5)
