"""Choosing the fraction of wide action bounds that the policy's range [−1, 1] is mapped to.

Bounds such as [0, 3200] or ±1e10 often exceed the effective action range by a large factor.
"""

import math

import numpy as np

from kfold_np.envs.factory import Env, report_env_errors
from kfold_np.envs.spaces import Spaces
from kfold_np.numerics import Array

WIDE_RANGE_THRESHOLD = 10.0  # Ranges below this threshold use scale 1, without trial episodes.
MIN_RANGE = 0.01
SCALE_RATIO = 4  # The ratio between consecutive candidate scales.
TRIAL_STEP_BUDGET = 2500


@report_env_errors()
def choose_action_scale(env: Env, spaces: Spaces, horizon: int | None) -> float:
    """Compare constant actions at the scales 1, 1/4, 1/16, … on one fixed environment seed.

    Return the largest scale whose mean reward per step is within one standard deviation of the
    best scale's. A smaller action usually has a lower cost, so a smaller difference is ignored.
    """
    if spaces.max_action_range <= WIDE_RANGE_THRESHOLD:
        return 1.0
    scale_count = math.ceil(math.log(spaces.max_action_range / MIN_RANGE, SCALE_RATIO))
    scales = [float(SCALE_RATIO) ** -i for i in range(scale_count)]
    step_count = min(TRIAL_STEP_BUDGET // (2 * scale_count), horizon or TRIAL_STEP_BUDGET)
    rewards = []
    for scale in scales:
        scaled = spaces.with_action_scale(scale)
        trials = (_run_constant_action(env, scaled, x, step_count) for x in (-0.5, 0.5))
        rewards.append(max(trials, key=np.mean))
    best = max(rewards, key=np.mean)
    # A constant reward at the smallest scale reflects only the action cost.
    if best is rewards[-1] and np.ptp(best) == 0:
        return 1.0
    threshold = best.mean() - best.std()
    return next((scale for scale, r in zip(scales, rewards) if r.mean() >= threshold), 1.0)


def _run_constant_action(env: Env, spaces: Spaces, value: float, step_count: int) -> Array:
    """Return the rewards of up to `step_count` steps with `value` in every action dimension."""
    env.reset(seed=0)
    rewards = []
    for _ in range(step_count):
        action = spaces.get_action(
            spaces.to_env_actions(np.full((1, spaces.output_size), value)), 0
        )
        _, reward, terminated, truncated, _ = env.step(action)
        rewards.append(np.asarray(reward, float).item())
        if terminated or truncated:
            break
    return np.array(rewards)
