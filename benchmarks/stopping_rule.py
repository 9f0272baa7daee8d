"""The stopping rule of race.py. Both virtual environments import it, so it has no dependencies."""

TARGET_RETURN, WINDOW_STEPS, TIMEOUT_SECONDS = 3000, 20_000, 600


class StoppingRule:
    """Stops when the mean return in a window of steps reaches the target, or at the timeout."""

    def __init__(self) -> None:
        self.window: list[tuple[int, int, float]] = []
        self.best_mean_return = -float("inf")
        self.result: dict[str, float] = {}

    def should_stop(
        self, seconds: float, step_count: int, episode_count: int, return_sum: float
    ) -> bool:
        """Return whether to stop training. Call it after each update.

        `episode_count` and `return_sum` refer to the episodes completed in that update.
        """
        self.window = [row for row in self.window if row[0] > step_count - WINDOW_STEPS]
        self.window.append((step_count, episode_count, return_sum))
        _, episode_count, return_sum = map(sum, zip(*self.window))
        if not episode_count:
            return False
        self.best_mean_return = best = max(self.best_mean_return, return_sum / episode_count)
        self.result = {"seconds": round(seconds, 1), "steps": step_count, "return": int(best)}
        return best >= TARGET_RETURN or seconds >= TIMEOUT_SECONDS
