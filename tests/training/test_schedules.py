"""The annealing schedules of `max_kl` (δ) and the policy's standard deviation (σ)."""

import math

import numpy as np
import pytest
from helpers import train_small_run
from numpy.testing import assert_allclose

from kfold_np.core.steps import Step

pytestmark = pytest.mark.usefixtures("no_figures")


def test_max_kl_decays_linearly_with_the_step_count():
    schedule = {"max_kl": 0.01, "anneal_to": 0.5, "anneal_steps": 400}
    log = train_small_run("toy_envs:Toy-v0", iterations=6, match_kl=True, **schedule).progress
    previous_steps = log["steps"] - log["episodes"] * log["length_mean"]
    assert_allclose(log["kl"], 0.01 * (1 - 0.5 * np.minimum(previous_steps / 400, 1)), rtol=0.01)


@pytest.mark.parametrize(("steps", "expected_factor"), [(800, 1), (2500, 0.4)])
@pytest.mark.slow
def test_std_decays_only_in_the_second_half_of_the_schedule(steps, expected_factor):
    settings = {"steps": steps, "log_std": 0, "narrow_to": 0.4, "anneal_steps": 2000}
    run = train_small_run("toy_envs:Toy-v0", rule_object=lambda L, rng: Step(L.theta), **settings)
    assert run.theta[-1] == pytest.approx(math.log(expected_factor), rel=1e-5)


def test_std_rate_scales_only_the_change_of_log_std():
    settings = {"horizon": 25, "iterations": 1, "log_std": 0}
    full, quarter = (train_small_run("Pendulum-v1", std_rate=x, **settings) for x in (1, 0.25))
    assert full.theta[-1] != 0
    assert quarter.theta.tolist() == [*full.theta[:-1], full.theta[-1] / 4]
