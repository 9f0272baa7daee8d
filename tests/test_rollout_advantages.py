"""The `advantages` function, as called from an external training loop."""

import os
import re
import subprocess
import sys
from functools import partial
from itertools import product
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kfold_np import InputError, advantages

ROOT = Path(__file__).parents[1]


class NearestNeighborRegressor:
    """Memorizes its training data, so any data leakage changes its predictions."""

    def fit(self, X, y):
        self.X, self.y = X, y

    def predict(self, X):
        return self.y[np.square(X[:, None] - self.X).sum(2).argmin(1)]


class ConstantRegressor:
    def __init__(self, constant):
        self.constant = constant

    def fit(self, X, y):
        pass

    def predict(self, X):
        return np.full(len(X), self.constant)


def make_episodes(lengths, seed=0):
    """Return the obs, rewards and dones of one environment."""
    rng, n = np.random.default_rng(seed), sum(lengths)
    dones = np.isin(np.arange(1, n + 1), np.cumsum(lengths))
    return rng.normal(size=(n, 2)), rng.normal(3, 1, n), dones


def compute_returns(rewards, dones, **options):
    return advantages(rewards, rewards, dones, baseline="none", memory={}, **options)


def predict_baseline(obs, rewards, dones, **options):
    return compute_returns(rewards, dones) - advantages(obs, rewards, dones, **options)


def test_constant_baseline_matches_manual_calculation():
    # G = (2, 2 | 4 | 7, 2). With three episodes, K = 4 is leave-one-out.
    A = advantages([0] * 5, [1, 2, 4, 6, 2], [0, 1, 1, 0, 1], gamma=0.5, baseline="constant")
    assert_allclose(A, [2 - 13 / 3, 2 - 13 / 3, 4 - 13 / 4, 7 - 8 / 3, 2 - 8 / 3])


@pytest.mark.parametrize("kind", ["scalar", "integer", "vector", "image", "dictionary"])
def test_first_call_explains_most_return_variance(kind):
    rng = np.random.default_rng(0)
    level, noise = rng.integers(0, 8, (100, 4)), rng.normal(size=(100, 4))
    obs = {
        "scalar": 1e6 + 1e-3 * level,
        "integer": level,
        "vector": np.stack([level, noise], axis=-1).astype(np.float32),
        "image": (np.arange(64).reshape(8, 8) < 8 * level[..., None, None]).astype(np.uint8) * 255,
        "dictionary": {"noise": noise, "nested": {"level": level}},
    }[kind]
    rewards = 100 + 10 * np.abs(level - 3)
    A = advantages(obs, rewards, np.ones((100, 4), np.float32))
    assert A.shape == (100, 4)
    assert np.mean(A**2) < 0.2 * rewards.var()


def test_dictionary_features_are_sorted_by_key():
    obs, rewards, dones = make_episodes([3, 4, 5])
    A = advantages({"b": obs[:, 1], "a": obs[:, :1]}, rewards, dones)
    assert_array_equal(A, advantages(obs, rewards, dones))


def test_baseline_factory_receives_gamma():
    obs, rewards, dones = make_episodes([1, 1])
    A = advantages(obs, rewards, dones, gamma=0.5, baseline=lambda gamma: ConstantRegressor(gamma))
    assert_allclose(A, rewards - 0.5)


def test_call_imports_no_third_party_package_except_numpy():
    code = (
        "import sys, numpy.random; before = {*sys.modules}; import kfold_np; "
        "kfold_np.advantages([0, 1], [1, 2], [1, 1]); "
        "print(*sorted({name.partition('.')[0] for name in {*sys.modules} - before} "
        "- sys.stdlib_module_names - {'numpy'}))"
    )
    variables = os.environ | {"PYTHONPATH": str(ROOT)}
    output = subprocess.check_output([sys.executable, "-c", code], env=variables, text=True)
    assert output.split() == ["kfold_np"]


# Unbiasedness

# Action 0 has reward 1 and terminates. Action 1 leads to state 1, whose actions have rewards 5 and
# −2. The policy has one logit per state, with P(action 1) = 0.3 and 0.6.
# Each episode is (probability, rows), with one row (state, reward, done, score) per step.
EPISODES = [
    (0.7, [(0, 1, 1, -0.3)]),
    (0.3 * 0.4, [(0, 0, 0, 0.7), (1, 5, 1, -0.6)]),
    (0.3 * 0.6, [(0, 0, 0, 0.7), (1, -2, 1, 0.4)]),
]
# J = 0.7 · 1 + 0.3 · (0.4 · 5 − 0.6 · 2), and dp/dlogit = p (1 − p).
TRUE_GRADIENT = [0.3 * 0.7 * (0.8 - 1), 0.3 * 0.6 * 0.4 * (-2 - 5)]


def compute_expected_gradient(compute_advantages, N):
    """Return the probability-weighted sum of the gradient over all batches of N episodes."""
    expected = np.zeros(2)
    for batch in product(EPISODES, repeat=N):
        states, rewards, dones, scores = np.concatenate([steps for _, steps in batch]).T
        terms = compute_advantages(states, rewards, dones) * scores
        gradient = np.bincount(states.astype(int), terms, minlength=2) / N
        expected += np.prod([probability for probability, _ in batch]) * gradient
    return expected


@pytest.mark.parametrize(
    ("baseline", "K", "N"),
    [("mlp", 2, 2), ("linear", 2, 3), ("constant", 4, 3), (NearestNeighborRegressor, 3, 4)],
)
def test_expected_gradient_is_exact(baseline, K, N):
    expected = compute_expected_gradient(partial(advantages, K=K, gamma=1, baseline=baseline), N)
    assert_allclose(expected, TRUE_GRADIENT, atol=1e-12)


def test_enumeration_detects_bias_of_centering():
    def compute_centered_advantages(*buffer):
        A = advantages(*buffer, gamma=1, baseline="constant")
        return A - A.mean()

    bias = compute_expected_gradient(compute_centered_advantages, N=3) - TRUE_GRADIENT
    assert np.abs(bias).max() > 0.01


@pytest.mark.parametrize("baseline", ["mlp", "linear", NearestNeighborRegressor])
@pytest.mark.parametrize("warm_start", [False, True])
def test_baseline_is_independent_of_held_out_fold(baseline, warm_start):
    def predict_first_episode(*buffer):
        options = {"K": 2, "baseline": baseline, "memory": {} if warm_start else None}
        if warm_start:
            advantages(*make_episodes([3, 4], seed=1), **options)
        return predict_baseline(*buffer, **options)[:3]

    original = make_episodes([3, 5, 4])  # Episodes 0 and 2 are in fold 0.
    replacement = make_episodes([40], seed=2)
    obs, rewards, dones = (np.concatenate([x[:8], y]) for x, y in zip(original, replacement))
    obs[8:] *= 100
    rewards[:3] = -50
    expected = predict_first_episode(*original)
    assert_allclose(predict_first_episode(obs, rewards, dones), expected, atol=1e-10)


def test_folds_are_columns_with_at_least_k_environments():
    rewards = np.tile([1, 10, 100], (4, 1))
    b = predict_baseline(rewards, rewards, np.ones((4, 3)), baseline="constant", K=2)
    assert_allclose(b, np.tile([10, 50.5, 10], (4, 1)))


# Shared seeds

# An episode's seed determines a hidden input x. Each pair is (probability, x).
HIDDEN_INPUTS = [(0.25, 4), (0.75, -1)]


def compute_expected_shared_seed_gradient(compute_advantages, labels):
    """Sum over each group's x and each episode of `EPISODES`, where x scales the rewards."""
    expected = np.zeros(2)
    for inputs in product(HIDDEN_INPUTS, repeat=max(labels) + 1):
        probabilities, x = np.array(inputs).T

        def compute_grouped_advantages(states, rewards, dones, x=x):
            groups = np.array(labels)[(dones.cumsum() - dones).astype(int)]
            return compute_advantages(states, x[groups] * (rewards + 10), dones, groups=groups)

        gradient = compute_expected_gradient(compute_grouped_advantages, len(labels))
        expected += probabilities.prod() * gradient
    return expected


# E[x] = 0.25, and action 1 in state 0 adds one more reward of 10.
TRUE_SHARED_SEED_GRADIENT = 0.25 * np.add(TRUE_GRADIENT, [0.3 * 0.7 * 10, 0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("baseline", "K", "labels"),
    [
        ("none", 3, [0, 0, 0]),
        ("none", 2, [0, 0, 0, 0]),
        ("constant", 4, [1, 0, 1, 0]),
        ("linear", 3, [0, 1, 0, 0]),
    ],
)
def test_expected_gradient_is_exact_with_groups(baseline, K, labels):
    corrections = []

    def compute_advantages(*buffer, groups):
        options = {"K": K, "gamma": 1, "baseline": baseline}
        A = advantages(*buffer, groups=groups, **options)
        corrections.append(np.abs(A - advantages(*buffer, **options)).max())
        return A

    expected = compute_expected_shared_seed_gradient(compute_advantages, labels)
    assert max(corrections) > 1
    assert_allclose(expected, TRUE_SHARED_SEED_GRADIENT, atol=1e-10)


def test_enumeration_detects_bias_of_group_mean_that_includes_episode():
    def subtract_group_mean(states, rewards, dones, groups):
        G = compute_returns(rewards, dones, gamma=1)
        return G - G[states == 0].mean() * (states == 0)

    expected = compute_expected_shared_seed_gradient(subtract_group_mean, [0, 0, 0])
    assert np.abs(expected - TRUE_SHARED_SEED_GRADIENT).max() > 0.01


def make_shared_seed_rewards(labels, step_count):
    """Return rewards (step_count, len(labels)) that depend only on the label and the row."""
    return np.random.default_rng(0).normal(size=(step_count, max(labels) + 1))[:, labels]


@pytest.mark.parametrize("group_size", [2, 3, 4, 5, 8])
@pytest.mark.parametrize("layout", ["flat", "label per step", "label per column"])
def test_groups_remove_shared_noise(group_size, layout):
    # Without groups, columns 0, 4, 8, … would all be in fold 0.
    labels = np.tile(np.arange(4), group_size)
    rewards = make_shared_seed_rewards(labels, step_count=5)
    dones, groups = np.zeros_like(rewards), np.tile(2**62 + labels, (5, 1))
    dones[-1] = 1
    if layout == "flat":
        rewards, dones, groups = (x.T.ravel() for x in (rewards, dones, groups))
    elif layout == "label per column":
        groups = groups[0]
    A = advantages(0 * rewards, rewards, dones, baseline="constant", groups=groups)
    assert_allclose(A, 0, atol=1e-9)


@pytest.mark.parametrize("per_column", [False, True])
def test_groups_remove_shared_noise_across_buffers(per_column):
    labels = np.array([0, 1, 0, 1, 0, 1])
    rewards = make_shared_seed_rewards(labels, step_count=21)
    rows = np.arange(21)[:, None].repeat(6, axis=1)
    dones, step_labels = rows % 5 == 4, labels + 2 * (rows // 5)
    options = {"baseline": "constant", "last_values": np.zeros(6), "memory": {}}
    for r, done, groups in zip(*(np.split(x, 3) for x in (rewards, dones, step_labels))):
        A = advantages(0 * r, r, done, groups=labels if per_column else groups, **options)
        assert_allclose(A, 0, atol=1e-9)


def test_groups_with_two_folds_use_stored_correlation():
    rewards = make_shared_seed_rewards([0, 0, 1, 1], step_count=1)
    options = {"K": 2, "baseline": "none", "groups": [0, 0, 1, 1], "memory": {}}
    A = [advantages(rewards, rewards, np.ones((1, 4)), **options) for _ in range(2)]
    assert_allclose(A, [rewards, 0 * rewards], atol=1e-9)


# Bootstrapping


def test_last_values_bootstrap_only_incomplete_episodes():
    rewards, dones = [[1, 10], [2, 20], [4, 40]], [[1, 0], [0, 0], [0, 1]]
    G = compute_returns(rewards, dones, gamma=0.5, last_values=[[8], [np.nan]])
    assert_array_equal(G, [[1, 30], [6, 40], [8, 40]])


def test_bootstrapping_does_not_modify_rewards():
    rewards = np.ones(4)
    compute_returns(rewards, [0, 1, 0, 0], last_values=8)
    assert_array_equal(rewards, 1)


def test_truncation_values_bootstrap_only_truncated_episodes():
    options = {"truncations": [0, 1, 0, 0], "truncation_values": [np.nan, 8, 100, 100]}
    G = compute_returns([1, 2, 1, 2], [0, 1, 0, 1], gamma=0.5, **options)
    assert_array_equal(G, [4, 6, 2, 2])


def test_truncated_episodes_have_same_advantages_as_incomplete_episodes():
    # With reward −1 and γ = 0.99, the value of every state is −100.
    dones = np.arange(300)[:, None] == [199, 199, 149, 249]
    rewards, values = np.full(dones.shape, -1), np.full(dones.shape, -100)
    options = {"last_values": values[-1], "truncations": dones, "truncation_values": values}
    A = advantages(rewards, rewards, dones, gamma=0.99, baseline="constant", **options)
    assert_allclose(A, 0, atol=1e-9)


# Masks


def test_masked_rows_are_equivalent_to_deleted_rows():
    buffer, rows = make_episodes([3, 4, 5]), [0, 3, 3, 7, 12]
    obs, rewards, dones = (np.insert(x, rows, np.nan, axis=0) for x in buffer)
    A = advantages(obs, rewards, dones, mask=~np.isnan(rewards))
    assert_array_equal(A, np.insert(advantages(*buffer), rows, 0))


def test_fully_masked_column_is_in_no_fold():
    rewards, mask = np.array([[1, 99, 5]]), [[1, 0, 1]]
    A = advantages(rewards, rewards, np.ones((1, 3)), K=2, baseline="constant", mask=mask)
    assert_array_equal(A, [[-4, 0, 4]])


def test_mask_excludes_reset_rows_of_default_autoreset():
    envs = gym.make_vec("CartPole-v1", 4, vectorization_mode="sync")
    envs.reset(seed=0)
    steps = [envs.step(np.zeros(4, int)) for _ in range(100)]
    obs, rewards, dones = (np.array([step[i] for step in steps]) for i in range(3))
    mask = ~np.vstack([np.zeros(4, bool), dones[:-1]])
    options = {"gamma": 0, "baseline": "constant", "last_values": np.zeros(4)}
    # Every step has reward 1, so the constant baseline is exact. A reset row has reward 0.
    assert advantages(obs, rewards, dones, **options).any()
    assert not advantages(obs, rewards, dones, mask=mask, **options).any()


# State that persists across calls in `memory`


@pytest.mark.parametrize("env_count", [1, 2, 4])
@pytest.mark.parametrize("has_reset_rows", [False, True])
def test_baseline_never_predicts_episode_from_its_training_data(env_count, has_reset_rows):
    class RecordingBaseline:
        """Predicts its fold's index, and records its training returns, which are episode ids."""

        def init(self, obs_size, rng):
            training_ids.append(set())
            return {"fold": np.array(len(training_ids) - 1)}

        def fit(self, state, obs, t, G):
            training_ids[state["fold"]].update(G)
            return state

        def predict(self, state, obs, t):
            return np.full(len(t), state["fold"])

    training_ids = []
    dones = np.random.default_rng(0).random((120, env_count)) < 0.15
    episode_ids = (dones.cumsum(axis=0) - dones) * env_count + np.arange(env_count)
    masks = ~(np.vstack([np.zeros(env_count, bool), dones[:-1]]) & has_reset_rows)
    options = {"K": 3, "gamma": 0, "last_values": np.zeros(env_count), "memory": {}}
    for ids, done, mask in zip(*(np.split(x, 20) for x in (episode_ids, dones, masks))):
        folds = ids - advantages(ids, ids, done, mask=mask, baseline=RecordingBaseline(), **options)
        assert not any(i in training_ids[int(k)] for i, k in zip(ids[mask], folds[mask]))
    assert all(training_ids)


def test_time_step_continues_across_calls():
    # The return of step t is t, so a baseline with the correct t is exact.
    options = {"K": 1, "gamma": 0, "baseline": NearestNeighborRegressor, "last_values": 0}
    memory, buffers = {}, np.split(np.tile(np.arange(10), 4), [13, 27])
    _, *later = (advantages(0 * t, t, t == 9, memory=memory, **options) for t in buffers)
    assert not np.concatenate(later).any()


@pytest.mark.parametrize("K", [1, 2, 4])
def test_single_episode_uses_previously_fitted_baseline(K):
    options = {"K": K, "gamma": 0, "baseline": "constant", "memory": {}}
    A = [advantages([0, 0], [r, r + 2], [0, 1], **options) for r in (1, 5, 7)]
    assert_array_equal(A, [[1, 3], [3, 5], [1, 3]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gamma": 0.5}, "gamma=0.995, got gamma=0.5"),
        ({"K": 2}, "K=4, got K=2"),
        ({"baseline": "linear"}, "got baseline='linear'"),
        ({"baseline": partial(ConstantRegressor, 2)}, r"1\), got baseline=.*2\)"),
        ({"obs": np.ones((2, 3))}, "feature_count=1, got feature_count=3"),
        (dict.fromkeys(["obs", "rewards", "dones"], np.ones((2, 2))), "got env_count=2"),
    ],
)
def test_memory_rejects_changed_setting(change, message):
    arguments = {"obs": [0, 1], "rewards": [1, 2], "dones": [1, 1], "memory": {}}
    arguments["baseline"] = partial(ConstantRegressor, 1)
    advantages(**arguments)
    with pytest.raises(InputError, match=f"memory was created with .*{message}"):
        advantages(**arguments | change)


def test_memory_accepts_new_instance_of_same_regressor():
    memory, regressors = {}, [NearestNeighborRegressor(), NearestNeighborRegressor()]
    A = [advantages([0], [3], [1], K=1, baseline=x, memory=memory) for x in regressors]
    assert_array_equal(A, [[3], [0]])


# Input validation


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rewards": np.ones((4, 1))}, r"dones.shape == rewards.shape == \(4, 1\), got \(4,\)"),
        ({"rewards": []}, "non-empty rewards.shape"),
        ({"rewards": [1, np.nan, 1, 1]}, "rewards must be finite, got nan"),
        ({"obs": np.ones((5, 2))}, r"obs.shape to start with .*got \(5, 2\)"),
        ({"obs": [[1], [1, 2], [], []]}, "cannot convert obs"),
        ({"obs": [0, 0, np.inf, 0]}, "obs must be finite, got inf"),
        ({"obs": {"mission": ["go"] * 4}}, r"obs\['mission'\] must be a numeric array"),
        ({"obs": {}}, "obs is an empty dictionary"),
        ({"dones": [0, 0.5, 0, 1]}, "dones must contain only booleans, or 0 and 1, got 0.5"),
        ({"dones": [0, 0, 0, 1]}, "got K=4 and 1 episode.*memory="),
        ({"dones": [1, 0, 1, 0]}, "1 of 1 environments.*last_values=, which adds bias"),
        ({"dones": [1, 0, 1, 0], "last_values": [1, 2]}, "expected 1 last_values.*got 2"),
        ({"dones": [1, 0, 1, 0], "last_values": np.nan}, "last_values must be finite"),
        ({"truncations": [0, 1, 0, 0]}, "got truncation_values=None"),
        ({"truncation_values": np.ones(4)}, "got truncations=None"),
        ({"truncations": [1, 0, 0, 0], "truncation_values": np.ones(4)}, "dones is False"),
        ({"truncations": [0, 1, 0, 0], "truncation_values": [1]}, "truncation_values.shape"),
        ({"truncations": [0, 1, 0, 0], "truncation_values": [np.nan] * 4}, "must be finite"),
        ({"mask": [1, 0, 1, 1]}, "mask is False at row 1 of environment 0"),
        ({"mask": [0, 0, 0, 0]}, "mask is False everywhere"),
        ({"groups": [0, 1, 1, 1]}, "constant within an episode, but changes after label 0"),
        ({"groups": [0, 0]}, r"got groups.shape == \(2,\)"),
        ({"groups": 0}, r"got groups.shape == \(\)"),
        ({"groups": np.zeros(4)}, "groups must contain integers, got dtype float64"),
        ({"groups": [0, 0, 0, 0], "K": 1, "memory": {}}, "groups requires K >= 2"),
        ({"K": 0}, "K must be"),
        ({"K": 1}, "got K=1.*memory="),
        ({"gamma": 1.5}, "gamma must be"),
        ({"seed": -1}, "seed must be a non-negative integer, got -1"),
        ({"seed": 0.5}, "seed must be a non-negative integer, got 0.5"),
        ({"baseline": "forest"}, "baseline must be .*got 'forest'"),
        ({"baseline": 3}, "expected fit and predict"),
        ({"baseline": ConstantRegressor(np.nan)}, "ConstantRegressor returned a non-finite"),
        ({"memory": True}, "memory must be an empty dictionary"),
        ({"memory": {"history": 1}}, "memory must be an empty dictionary"),
    ],
)
def test_invalid_argument_raises_input_error(change, message):
    with pytest.raises(InputError, match=message):
        advantages(**dict(zip(("obs", "rewards", "dones"), make_episodes([2, 2]))) | change)


# The Stable-Baselines3 example of docs/loops.md


@pytest.mark.slow
@pytest.mark.parametrize("has_dict_observations", [False, True])
def test_sb3_example_trains_on_buffers_with_one_episode(has_dict_observations):
    sb3 = pytest.importorskip("stable_baselines3")
    blocks = re.findall(r"(?s)```py\n(.*?)```", (ROOT / "docs" / "loops.md").read_text("utf-8"))
    namespace = {}
    exec(next(block for block in blocks if "class KFoldBuffer" in block), namespace)
    env, policy, buffer_class = gym.make("Pendulum-v1"), "MlpPolicy", namespace["KFoldBuffer"]
    if has_dict_observations:
        space = gym.spaces.Dict(state=env.observation_space)
        env = gym.wrappers.TransformObservation(env, lambda obs: {"state": obs}, space)
        policy, buffer_class = "MultiInputPolicy", namespace["KFoldDictBuffer"]
    model = sb3.PPO(policy, env, n_steps=128, seed=0, rollout_buffer_class=buffer_class).learn(512)
    assert model.num_timesteps == 512
    assert model.rollout_buffer.memory
