"""Selecting the best checkpoint. Row i of the log evaluates the checkpoint of iteration i − 1."""

import math
from statistics import median_low

from kfold_np.storage.progress import Columns

MIN_WINDOW_SAMPLES = 20


class BestCheckpointTracker:
    """Scores the rows of the log, so that an outlier in a small batch is not selected.

    A row's lower confidence bound is its mean return minus one standard error. Its score is the
    minimum of that bound and the median bound over the latest rows that total 20 samples. A sample
    is a group of episodes that share a seed, or one episode if seeds are not shared.
    """

    def __init__(self, log: Columns) -> None:
        self.rows: list[tuple[int, float]] = []  # Sample counts and lower confidence bounds.
        self.scores: list[float] = []
        self.best_score = -math.inf
        for row in zip(log.get("groups", log["episodes"]), log["return_mean"], log["return_std"]):
            self.add_row(*row)

    def add_row(self, sample_count: int, return_mean: float, return_std: float) -> bool:
        """Score the next row, and return whether no earlier row has a higher score."""
        lower_bound = return_mean - return_std / math.sqrt(sample_count)
        self.rows.append((sample_count, lower_bound))
        score = min(lower_bound, self._compute_window_median())
        if len(self.rows) == 1 and sample_count < MIN_WINDOW_SAMPLES:
            score = -math.inf  # The median of one row cannot reject an outlier.
        self.scores.append(score)
        self.best_score = max(self.best_score, score)
        return score == self.best_score

    def _compute_window_median(self) -> float:
        lower_bounds, total_samples = [], 0
        for sample_count, lower_bound in reversed(self.rows):
            lower_bounds.append(lower_bound)
            total_samples += sample_count
            if total_samples >= MIN_WINDOW_SAMPLES:
                break
        return median_low(lower_bounds)
