import json

import gymnasium as gym
import numpy as np
import pytest
from helpers import SMALL_SETTINGS, train_small_run

from kfold_np import Config, InputError, audit_run, train
from kfold_np.audit.measured import MEMORIZING_BASELINE
from kfold_np.core.steps import Step
from kfold_np.plotting import audit as audit_plotting

pytestmark = pytest.mark.usefixtures("no_figures")
QUICK = {"batches": 4, "workers": 1}
QUICK_FLAGS = ["--batches", 4, "--workers", 1]
CONDITIONS = [
    *("no-baseline", "lagged", "lagged-centered", "same-batch"),
    *("K=2", "K=4", "K=8", "shared-seeds"),
]


class MeanRegressor:
    def fit(self, X, y):
        self.mean = y.mean()

    def predict(self, X):
        return np.full(len(X), self.mean)


class HiddenNoise(gym.Env):
    """One step, with the reward a + 10 z. The seed determines the unobserved z ~ N(0, 1)."""

    observation_space = gym.spaces.Box(-1, 1, (1,))
    action_space = gym.spaces.Box(-np.inf, np.inf, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        reward = float(action[0]) + 10 * self.np_random.normal()
        return np.zeros(1, np.float32), reward, True, False, {}


def get_rewards(batch):
    return batch.rewards


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Return a run with two-step episodes, which minimizes the audit's run time."""
    out = tmp_path_factory.mktemp("audit") / "run"
    return train_small_run("toy_envs:Toy-v0", batch_size=16, baseline_steps=2, out=out)


@pytest.fixture(scope="module")
def one_step_conditions(tmp_path_factory):
    out = tmp_path_factory.mktemp("audit") / "run"
    settings = {"env_kwargs": {"length": 1}, "iterations": 1, "batch_size": 8, "out": out}
    run = train_small_run("toy_envs:Toy-v0", **settings)
    return audit_run(run, baseline="constant", batches=1000, max_kl=1e-3, workers=1)["estimators"]


@pytest.fixture
def no_audit_figures(monkeypatch):
    monkeypatch.setattr("kfold_np.cli.audit.is_matplotlib_installed", lambda: False)


@pytest.mark.slow
@pytest.mark.parametrize("name", CONDITIONS)
def test_measured_bias_matches_closed_form(one_step_conditions, name):
    """On a one-step task, subtracting the mean of the batch's N = 8 returns scales g by 7/8."""
    expected = -1 / 8 if name in ("same-batch", "lagged-centered") else 0
    low, high = one_step_conditions[name]["bias_interval"]
    # The tolerance, high − low, is about 4 standard errors.
    assert abs(one_step_conditions[name]["bias"] - expected) < high - low


@pytest.mark.slow
def test_same_batch_bias_is_significant(one_step_conditions):
    assert one_step_conditions["same-batch"]["bias_interval"][1] < 0


@pytest.mark.slow
def test_explained_variance_increases_with_fold_count(one_step_conditions):
    two_folds, eight_folds = (one_step_conditions[x]["explained_variance"] for x in ("K=2", "K=8"))
    assert two_folds < eight_folds < 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "expected_episode_count"),
    [({"K": 1}, 8), ({"K": 2, "shared_seeds": False}, 8), ({"K": 3}, 9), ({"K": 4}, 8)],
)
def test_only_shared_seeds_condition_removes_environment_noise(settings, expected_episode_count):
    """With σ = 1, the noise has 100 times the action's variance, and the ratio is about 0.05."""
    constant_std = {"log_std": 0, "max_kl": 1e-6}
    run = train_small_run(HiddenNoise, iterations=1, batch_size=8, **constant_std, **settings)
    result = audit_run(run, env=HiddenNoise, baseline="constant", batches=60, workers=1)
    ratios = {name: entry["variance_ratio"] for name, entry in result["estimators"].items()}
    assert result["trajectories"] == expected_episode_count
    assert ratios.pop("shared-seeds") < 0.1
    assert min(ratios.values()) > 0.3


@pytest.mark.slow
def test_no_baseline_condition_preserves_reward_offset():
    """Training centers the rewards of a fixed-length task, which is a form of baseline."""

    def make_env():
        return gym.wrappers.TransformReward(HiddenNoise(), lambda reward: reward + 1000)

    run = train_small_run(make_env, batch_size=8)
    estimators = audit_run(run, env=make_env, batches=20, workers=1)["estimators"]
    assert estimators["no-baseline"]["variance_ratio"] > 1000


def test_single_step_size_json_keys_are_backward_compatible(cli, run, no_audit_figures):
    result = json.loads(cli("audit", run.path, "--max-kl", 0.01, "--json", *QUICK_FLAGS)[1])
    assert set(result) == {
        *("env", "iteration", "trajectories", "batches", "step_kl", "reference_agreement"),
        *("estimators", "measured_by_row"),
    }
    assert list(result["estimators"]) == CONDITIONS


def test_max_kl_bounds_policy_step(run):
    assert 0 < audit_run(run, max_kl=1e-3, **QUICK)["step_kl"] <= 1e-3


@pytest.mark.parametrize("step_sizes", [[0.01], [0.01, 0.1]])
@pytest.mark.slow
def test_run_argument_can_follow_step_sizes(cli, run, step_sizes, no_audit_figures):
    expected = cli("audit", run.path, "--max-kl", *step_sizes, "--json", *QUICK_FLAGS)[1]
    status, actual, _ = cli("audit", "--max-kl", *step_sizes, run.path, "--json", *QUICK_FLAGS)
    assert (status, actual) == (0, expected)


@pytest.mark.slow
def test_step_size_audits_equal_separate_audits(run):
    expected = [
        {"baseline": baseline, "max_kl": max_kl}
        | audit_run(run, baseline=baseline, max_kl=max_kl, **QUICK)
        for baseline in ("mlp", MEMORIZING_BASELINE)
        for max_kl in (0.01, 0.1)
    ]
    assert audit_run(run, max_kl=[0.1, 0.01], **QUICK)["audits"] == expected


def test_memorizing_baseline_replaces_baseline_object(run):
    audits = audit_run(run, baseline=MeanRegressor, max_kl=[0.1], **QUICK)["audits"]
    first, second = (audit["estimators"]["same-batch"] for audit in audits)
    assert first["variance"] > 0
    assert second["variance"] == second["cosine"] == 0


@pytest.mark.parametrize("step_sizes", [[], [0.1, None], [0.1, -1], [0.1, "x"], [[0.1], 0.2]])
def test_invalid_step_sizes_are_rejected(run, step_sizes):
    with pytest.raises(InputError, match="--max-kl must be"):
        audit_run(run, max_kl=step_sizes)


@pytest.mark.parametrize("batch_count", [0, 3])
def test_batch_count_below_minimum_is_rejected(run, batch_count):
    with pytest.raises(InputError, match="--batches must be"):
        audit_run(run, batches=batch_count)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "file_name"),
    [([], "audit-2.png"), (["--max-kl", 0.01, 0.1], "audit-2-step-sizes.png")],
)
def test_command_writes_figure(cli, run, flags, file_name):
    assert cli("audit", run.path, *flags, *QUICK_FLAGS)[0] == 0
    assert (run.path / file_name).read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
@pytest.mark.parametrize("max_ratio", [1, 30, 140, 1e6, 1e100])
def test_variance_axis_separates_zero_from_one(monkeypatch, tmp_path, max_ratio):
    """The variance ratio is 0 for a zero-variance condition, or about 1e100 if lagged is 0."""
    figures = []
    monkeypatch.setattr(
        "matplotlib.figure.Figure.savefig", lambda self, *_, **__: figures.append(self)
    )
    estimates = np.zeros((3, 3, 3))
    estimates[0] = np.array([[max_ratio], [1], [0]])
    audit_plotting.draw_conditions("", list("abc"), estimates, np.zeros((2, 3)), tmp_path / "a.png")
    axes = figures[0].axes[0]
    points = [(x, 0) for x in (0, 1, max_ratio)]
    zero, one, largest = (axes.transData - axes.transAxes).transform(points)[:, 0]
    assert 0 < zero < one - 0.25 and largest < 1


@pytest.mark.parametrize("flag", ["--std-rate", "--narrow-to"])
def test_command_rejects_schedule_flag(cli, run, flag):
    status, _, err = cli("audit", run.path, flag, 0.5)
    assert (status, flag in err) == (2, True)


@pytest.mark.parametrize(
    "setting",
    [
        *({name: 0.5} for name in ("std_rate", "narrow_to", "log_std", "action_scale")),
        *({name: 5} for name in ("steps", "iterations", "keep_every", "policy_hidden")),
        *({name: "x"} for name in ("out", "init_from")),
        {"dtype": "float64"},
        {"tensorboard": True},
        {"action_masks": False},
        {"advantages": "module:function"},
    ],
    ids=lambda setting: next(iter(setting)),
)
def test_training_only_setting_is_rejected(run, setting):
    with pytest.raises(InputError, match=f"{next(iter(setting))} has no effect"):
        audit_run(run, **setting)


@pytest.mark.parametrize(
    ("settings", "flag"),
    [
        ({"baseline": "linear", "baseline_steps": 5}, "--baseline-steps"),
        ({"ppo_lr": 0.1}, "--ppo-lr"),
        ({"algo": "vpg", "damping": 1}, "--damping"),
        ({"algo": "ppo", "max_kl": [0.01, 0.1]}, "--max-kl"),
        ({"algo": "ppo", "max_kl": 0.1, "baseline": MEMORIZING_BASELINE}, "--max-kl"),
        ({"algo": "ppo", "max_kl": 0.1, "baseline": MeanRegressor}, "--max-kl"),
        ({"K": 1, "method": "gradients"}, "--method"),
        ({"max_kl": 0.1, "anneal_steps": 10}, "--anneal-steps"),
    ],
)
def test_setting_unused_by_selected_components_is_rejected(run, settings, flag):
    with pytest.raises(InputError, match=f"{flag} has no effect"):
        audit_run(run, **settings)


@pytest.mark.parametrize(
    "setting",
    [
        {"preset": "tuned"},
        {"env_kwargs": {"length": 3}},
        {"horizon": 1},
        {"anneal_to": 1},
        {"anneal_steps": 10},
        {"gamma": 0.5},
        {"baseline_steps": 1},
        {"seed": 1},
        {"shared_seeds": False},
    ],
    ids=lambda setting: next(iter(setting)),
)
@pytest.mark.slow
def test_each_accepted_setting_changes_the_audit_result(run, setting):
    assert audit_run(run, **QUICK | setting) != audit_run(run, **QUICK)


@pytest.mark.slow
def test_step_rule_object_accepts_any_step_setting(run):
    def take_scaled_step(L, rng, ppo_lr):
        return Step(L.theta + ppo_lr * L.gradient())

    small, large = (audit_run(run, rule=take_scaled_step, ppo_lr=x, **QUICK) for x in (1e-3, 1e-2))
    assert small["step_kl"] < large["step_kl"]


def test_missing_baseline_object_is_rejected():
    run = train_small_run(baseline_object=MeanRegressor, iterations=1)
    with pytest.raises(InputError, match=r"audit_run\(path, baseline=...\)"):
        audit_run(run)


@pytest.mark.slow
def test_new_baseline_discards_stored_baseline_kwargs():
    plugin = {"baseline": "sklearn.linear_model:Ridge", "baseline_kwargs": {"alpha": 2}}
    run = train_small_run("toy_envs:Toy-v0", batch_size=16, iterations=1, **plugin)
    result = audit_run(run, baseline="none", **QUICK)["estimators"]
    assert result["lagged"] == result["no-baseline"]


@pytest.mark.slow
def test_regressor_matches_equivalent_builtin_baseline(run):
    actual = audit_run(run.path, baseline=MeanRegressor, batches=4, workers=2)["estimators"]
    for name, expected in audit_run(run, baseline="constant", **QUICK)["estimators"].items():
        assert actual[name]["variance"] == pytest.approx(expected["variance"], rel=1e-4), name


@pytest.mark.slow
def test_result_is_independent_of_worker_count(run):
    assert audit_run(run, batches=4, workers=2) == audit_run(run, **QUICK)


@pytest.mark.slow
def test_progress_fraction_increases_to_one(run):
    fractions = []
    audit_run(run, max_kl=[0.01, 0.1], on_progress=fractions.append, **QUICK)
    assert fractions == sorted(set(fractions)) and fractions[-1] == 1


def test_audit_reports_progress_row_of_best_checkpoint(cli, run, no_audit_figures):
    _, out, err = cli("audit", run.path, "--iteration", "best", "--json", *QUICK_FLAGS)
    result = json.loads(out)
    assert result["measured_by_row"] == result["iteration"] + 1
    assert f"Row {result['measured_by_row']} of the log" in err


def test_command_prints_imported_module_names(cli, run, no_audit_figures):
    out = cli("audit", run.path, "--baseline", MEMORIZING_BASELINE, *QUICK_FLAGS)[1]
    assert "'toy_envs'" in out and "'kfold_np.audit.nearest_neighbor'" in out


@pytest.mark.parametrize("is_object", [False, True])
def test_run_with_advantage_function_is_rejected(cli, is_object):
    named = {} if is_object else {"advantages": f"{__name__}:get_rewards"}
    config = Config(env="CartPole-v1", iterations=1, **SMALL_SETTINGS, **named)
    run = train(config, advantages=get_rewards if is_object else None)
    status, _, err = cli("audit", run.path)
    assert (status, "audit --estimator" in err) == (2, True)


@pytest.mark.slow
@pytest.mark.parametrize("change", [{"K": 1}, {"method": "gradients"}])
def test_default_max_kl_is_recomputed_when_settings_change(change):
    expected = train_small_run(iterations=1, **change).config.max_kl
    actual = audit_run(train_small_run(iterations=1), **QUICK, **change)["step_kl"]
    assert expected / 3 < actual <= expected < 0.1


@pytest.mark.parametrize("change", [{"K": 1}, {"method": "gradients"}])
@pytest.mark.slow
def test_explicit_max_kl_is_preserved_when_settings_change(change):
    run = train_small_run("toy_envs:Toy-v0", batch_size=16, iterations=1, max_kl=0.15)
    actual = audit_run(run, match_kl=True, **QUICK, **change)["step_kl"]
    assert actual == pytest.approx(0.15, rel=0.02)
