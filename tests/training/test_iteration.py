"""The order of operations within an iteration, and the row that it logs."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from helpers import SMALL_SETTINGS, train_small_run
from numpy.testing import assert_allclose
from odd_envs import Point
from scipy import stats
from toy_envs import Toy

from kfold_np import Config, RunError, load, train
from kfold_np.core.steps import Step

pytestmark = pytest.mark.usefixtures("no_figures")


def test_update_uses_the_sampling_policy():
    class DriftingObservations(Toy):
        offset = 100

        def sample_observation(self):
            DriftingObservations.offset += 0.01
            return super().sample_observation() + DriftingObservations.offset

    residuals = []

    def record_residuals(L, rng):
        residuals.extend(np.ravel((L.batch.actions - L.pi.mu) / L.pi.sigma))
        return Step(np.append(rng.normal(size=len(L.theta) - 1), -4).astype(L.theta.dtype))

    settings = {"horizon": 5, "iterations": 4, "method": "gradients"}
    train_small_run(DriftingObservations, rule_object=record_residuals, **settings)
    # σ is small and ∂μ/∂obs is large, so a normalizer update would increase the residuals.
    assert stats.kstest(residuals, "norm").pvalue > 1e-3


def test_policy_is_invariant_to_the_running_mean():
    theta = np.random.default_rng(0).normal(size=1000).astype("float32") / 2
    run = train_small_run(
        "Pendulum-v1",
        rule_object=lambda L, rng: Step(theta[: len(L.theta)]),
        method="gradients",
        horizon=20,
        keep_every=1,
    )
    old, new = load(run.path, 1).policy, run.policy
    stepped = replace(old, theta=theta[: len(old.theta)])
    uncompensated = replace(stepped, normalizer=new.normalizer)

    def compute_mu(actor):
        # Evaluate μ at `old.normalizer.mean`, where the new standard deviation has no effect.
        obs = actor.normalize_observations(old.normalizer.mean[None])
        return actor.policy(actor.theta, obs).mu.item()

    assert abs(compute_mu(new) - compute_mu(stepped)) < 1e-5
    assert abs(compute_mu(uncompensated) - compute_mu(stepped)) > 1e-3


@pytest.mark.parametrize("fault", ["observation", "reward"])
def test_non_finite_value_stops_the_run_at_the_last_checkpoint(fault):
    class FaultyWhenEnabled(Toy):
        is_enabled = False

        def reset(self, **options):
            self.fault = fault if self.is_enabled else None
            return super().reset(**options)

    def enable_fault(row):
        FaultyWhenEnabled.is_enabled = row["iteration"] == 2

    config = Config(**SMALL_SETTINGS, horizon=9, iterations=9, out="run")
    with pytest.raises(RunError, match=f"non-finite {fault} in iteration 3, episode 0"):
        train(config, FaultyWhenEnabled, callback=enable_fault)
    assert load("run").checkpoint.iteration == 2


def test_divergent_vpg_step_is_discarded():
    env = partial(Point, reward_scale=1e6)
    with pytest.raises(RunError, match="lower the learning rate"):
        train_small_run(env, horizon=10, algo="vpg", vpg_lr=3e-4, out="run")
    assert load("run").checkpoint.iteration == 0


def test_logged_entropy_matches_gaussian_sampling_policy():
    run = train_small_run("Pendulum-v1", horizon=20, log_std=-1, keep_every=1)
    log_stds = np.array([-1, load(run.path, 1).theta[-1]])
    expected = stats.norm(scale=np.exp(log_stds)).entropy()
    assert log_stds[0] != log_stds[1]
    assert_allclose(run.progress["entropy"], expected, rtol=1e-5)


def test_initial_logged_entropy_matches_uniform_distribution():
    entropy = train_small_run("CartPole-v1").progress["entropy"]
    assert entropy[0] == pytest.approx(math.log(2), abs=1e-3)
    assert entropy[1] < entropy[0]
