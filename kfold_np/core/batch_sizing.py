"""The number N of trajectories in a batch.

Unbiasedness requires N to be fixed before sampling. Stopping at a step count would favor some
episode lengths, and therefore some actions.
"""

from typing import NamedTuple

MAX_EPISODE_COUNT_GROWTH = 4  # N is at most this multiple of the previous batch's N.
FIRST_UPDATE_LENGTH_GROWTH = 2.5  # The mean length's assumed growth factor at the first update.


class LengthHistory(NamedTuple):
    episode_count: int  # N of the last batch.
    last_mean: float  # The mean episode length in the last batch.
    previous_mean: float  # The mean episode length in the batch before it.

    def append_batch(self, episode_count: int, mean_length: float) -> LengthHistory:
        return LengthHistory(episode_count, mean_length, previous_mean=self.last_mean)

    def predict_mean_length(self, horizon: float, update_count: int) -> float:
        """Return last_mean²/previous_mean, up to `horizon`, or `previous_mean` after a decrease."""
        # Equal means indicate a fixed episode length.
        if update_count == 1 and self.last_mean != self.previous_mean:
            growth = FIRST_UPDATE_LENGTH_GROWTH
        elif self.last_mean > self.previous_mean:
            growth = self.last_mean / self.previous_mean
        else:
            return self.previous_mean
        max_length = max(horizon, self.last_mean)  # Under a frame skip, `horizon` is an estimate.
        return max(min(growth * self.last_mean, max_length), self.previous_mean)


def choose_episode_count(
    history: LengthHistory, mean_length: float, batch_size: int, min_count: int, group_size: int = 1
) -> int:
    """N = batch_size / mean_length, at least `min_count`, and a multiple of `group_size`.

    The growth of N is bounded, because a few short episodes do not exclude rare long ones.
    """
    N = round(batch_size / mean_length)
    if N > 4:
        N += N % 2  # An even N divides evenly between two cores.
    N = max(min(N, MAX_EPISODE_COUNT_GROWTH * history.episode_count), min_count)
    return N + -N % group_size
