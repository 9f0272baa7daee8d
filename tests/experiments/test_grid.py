from itertools import count
from pathlib import Path

import numpy as np
import pytest

from kfold_np import InputError, sweep
from kfold_np.experiments.grid import expand_grid

MAX_KL_AXIS = {"max_kl": [0.1, 0.2]}


def expand_settings(**settings):
    return expand_grid({"env": "E"} | settings, {})


@pytest.mark.parametrize(
    ("settings", "run_count"),
    [
        ({"K": ["1", "2"], "method": ["parameters", "gradients"], "seed": [0, "0"]}, 3),
        ({"baseline": ["mlp", "none"], "baseline_steps": [1, 2]}, 3),
        ({"K": [1, 4], "same_batch": [False, True]}, 3),
        ({"K": [1, 4], "shared_seeds": [False, True]}, 3),
        ({"steps": [10, 10**6]}, 2),
        ({"policy_hidden": [(8,), (8, 4)], "K": range(1, 4)}, 6),
        (MAX_KL_AXIS | {"algo": "mine:rule"}, 2),
        (MAX_KL_AXIS | {"algo": "ppo"}, 1),
        (MAX_KL_AXIS | {"algo": "vpg"}, 2),
        (MAX_KL_AXIS | {"algo": "vpg", "vpg_lr": 0.1}, 1),
        (MAX_KL_AXIS | {"algo": "vpg", "vpg_lr": 0.1, "match_kl": True}, 2),
        (MAX_KL_AXIS | {"advantages": "mine:rloo", "baseline": ["mlp", "linear"]}, 2),
    ],
)
def test_grid_omits_combinations_of_unused_settings(settings, run_count):
    assert len(expand_settings(**settings)) == run_count


@pytest.mark.parametrize(
    ("name", "builtin"), [("algo", "trpo"), ("baseline", "mlp"), ("advantages", None)]
)
def test_plugin_kwargs_apply_only_to_the_plugin(name, builtin):
    configs = expand_settings(**{name: [builtin, "mine:f"], f"{name}_kwargs": [{"x": 1}, {"x": 2}]})
    assert [getattr(config, f"{name}_kwargs") for config in configs] == [None, {"x": 1}, {"x": 2}]


def test_layer_sizes_are_not_expanded_as_a_grid_axis():
    configs = expand_settings(seed=np.arange(2), policy_hidden=[8, 4], env_kwargs={"g": 1})
    assert [(x.seed, x.policy_hidden) for x in configs] == [(0, (8, 4)), (1, (8, 4))]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"K": []}, "--K requires at least one value"),
        ({"seeds": [0]}, "try 'seed'"),
        ({"baseline": dict}, "module:name"),
        ({"jobs": 0}, "--jobs must be"),
        ({"workers": 2}, "use --jobs"),
        ({"algo_kwargs": {"x": 1}}, "--algo-kwargs requires a plugin"),
        ({"seed": range(1000), "K": range(1, 1001)}, "1,000,000 runs"),
        ({"seed": count()}, "--seed has more values than the limit"),
    ],
)
def test_invalid_grid_is_rejected_before_any_output(settings, message):
    with pytest.raises(InputError, match=message):
        sweep(env="E", out="s", **settings)
    assert not Path("s").exists()
