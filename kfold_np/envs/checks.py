"""Episodes with random actions, which check the Gymnasium API and reproducibility.

The episodes use a separate random generator, so the training streams are unaffected.
"""

import logging
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from kfold_np.envs.action_masks import make_mask_reader, parse_action_mask
from kfold_np.envs.factory import Env, report_env_errors
from kfold_np.envs.spaces import Spaces
from kfold_np.errors import InputError
from kfold_np.numerics import Array
from kfold_np.utils.imports import get_parameters

MIN_REFERENCE_STEPS = 100
MAX_EPISODE_STEPS = 1_000_000  # A longer episode is an error. --horizon has the same maximum.
LONG_EPISODE_WARNING_STEPS = 100_000
SCALAR_NAMES = ("reward", "terminated", "truncated")
STEP_SIGNATURE_ERROR = (
    "the environment's step must return five values: "
    "(observation, reward, terminated, truncated, info)"
)


class ReferenceEpisode(NamedTuple):
    rng: np.random.Generator  # The generator's state before the episode.
    trace: Array  # (1 + steps, 3): a checksum, Σ|observation| and the reward. Row 0 is the reset.
    has_action_mask: bool


def make_episode_limit_error() -> InputError:
    return InputError(
        f"an episode did not end within {MAX_EPISODE_STEPS:,} steps: "
        "set a time limit with --horizon"
    )


@dataclass(frozen=True)
class EnvChecker:
    env: Env
    spaces: Spaces
    horizon: int | None  # The step at which to truncate an episode, if any.
    use_action_masks: bool

    @report_env_errors()
    def record_episodes(self) -> list[ReferenceEpisode]:
        """Run complete episodes until their total step count is at least `MIN_REFERENCE_STEPS`."""
        rng, episodes, step_count = np.random.default_rng(0), [], 0
        while step_count < MIN_REFERENCE_STEPS:
            episodes.append(self._run_episode(rng))
            step_count += len(episodes[-1].trace) - 1
        return episodes

    @report_env_errors()
    def can_reproduce(self, episodes: list[ReferenceEpisode]) -> bool:
        """Return whether `episodes` replay in reverse order, which detects state across resets."""
        return all(
            np.array_equal(self._run_episode(deepcopy(rng)).trace, trace, equal_nan=True)
            for rng, trace, _ in reversed(episodes)
        )

    def _run_episode(self, rng: np.random.Generator) -> ReferenceEpisode:
        initial_rng, has_mask = deepcopy(rng), False
        obs, info = _reset_and_validate(self.env, int(rng.integers(2**31)))
        read_mask = make_mask_reader(self.env)
        trace, has_ended = [self._summarize_step(obs, 0.0)], False
        while not has_ended and len(trace) - 1 != self.horizon:
            if len(trace) > MAX_EPISODE_STEPS:
                raise make_episode_limit_error()
            if len(trace) == LONG_EPISODE_WARNING_STEPS and not self.horizon:
                logging.getLogger(__name__).warning(
                    f"An episode has run for {len(trace):,} steps. --horizon sets a time limit."
                )
            mask = None if self.spaces.category_counts is None else read_mask(obs, info)
            has_mask |= mask is not None
            action = self._sample_action(rng, mask if self.use_action_masks else None)
            obs, reward, has_ended, info = _step_and_validate(self.env, action)
            trace.append(self._summarize_step(obs, reward))
        return ReferenceEpisode(initial_rng, np.array(trace), has_mask)

    def _sample_action(self, rng: np.random.Generator, mask: Any) -> Any:
        counts = self.spaces.category_counts
        if counts is None:
            action = rng.normal(size=self.spaces.output_size)
        elif mask is None:
            action = np.asarray(rng.integers(counts))
        else:
            dimensions = np.split(parse_action_mask(mask, counts), counts.cumsum()[:-1])
            action = np.array([rng.choice(valid.nonzero()[0]) for valid in dimensions])
        return self.spaces.get_action(self.spaces.to_env_actions(action[None]), 0)

    def _summarize_step(self, obs: Any, reward: float) -> tuple[float, float, float]:
        try:
            flat = self.spaces.flatten_observation(obs).astype(float)
        except (TypeError, ValueError, LookupError) as error:
            raise InputError(
                f"an observation does not match the observation space: {error}"
            ) from error
        return crc32(flat), np.abs(flat).sum(), reward


def _reset_and_validate(env: Env, seed: int) -> tuple[Any, Any]:
    try:
        result = env.reset(seed=seed)
    except TypeError:
        if not {"seed", "options"} <= {p.name for p in get_parameters(env.unwrapped.reset)}:
            raise InputError(
                "the environment's reset must be defined as reset(self, *, seed=None, options=None)"
            ) from None
        raise
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise InputError(
            "the environment's reset must return two values, (observation, info), "
            f"got {result!r:.60}"
        )
    return result[0], result[1]


def _step_and_validate(env: Env, action: Any) -> tuple[Any, float, bool, Any]:
    """Return the observation, the reward, whether the episode has ended, and the info."""
    try:
        result = env.step(action)
    except ValueError as error:
        if "values to unpack (expected 5" in str(error):  # Raised by a wrapper.
            raise InputError(STEP_SIGNATURE_ERROR) from error
        raise
    if not isinstance(result, tuple | list) or len(result) != 5:
        raise InputError(f"{STEP_SIGNATURE_ERROR}, got {result!r:.60}")
    reward, terminated, truncated = map(_parse_scalar, SCALAR_NAMES, result[1:4])
    return result[0], reward, bool(terminated or truncated), result[4]


def _parse_scalar(name: str, value: Any) -> float:
    if isinstance(value, float | int):  # The usual case, for which np.asarray is slow.
        return value
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise InputError(f"the environment's step returned {name} = {array}, expected one number")
    return array.item()
