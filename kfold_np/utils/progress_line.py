"""A progress line that is redrawn in a terminal or notebook, and printed when stdout is piped."""

import shutil
import sys
from time import perf_counter

MAX_BAR_WIDTH = 16


class ProgressLine:
    """When stdout is piped, at most one line is printed every `interval_seconds`."""

    def __init__(self, interval_seconds: float = 0.0) -> None:
        is_notebook = type(sys.stdout).__module__.startswith("ipykernel")
        self.is_interactive = is_notebook or sys.stdout.isatty()
        self.interval_seconds = interval_seconds
        # The timestamp and `fraction` of the first `update` call.
        self.first_update: tuple[float, float] | None = None
        self.last_print_time = -interval_seconds
        self.drawn_width = 0  # Zero if no progress bar is displayed.

    def update(self, fraction: float, text: str = "") -> None:
        """Show the completed `fraction`, `text`, and an estimate of the remaining time."""
        now, fraction = perf_counter(), min(fraction, 1)
        start_time, start_fraction = self.first_update = self.first_update or (now, fraction)
        parts = [f"{int(100 * fraction):3d}%", text]
        if fraction > start_fraction:
            remaining_seconds = (now - start_time) * (1 - fraction) / (fraction - start_fraction)
            parts.append(f"{format_duration(remaining_seconds)} left")
        line = "  ".join(filter(None, parts))
        if self.is_interactive:
            width = self.drawn_width = shutil.get_terminal_size().columns - 1
            bar_width = min(MAX_BAR_WIDTH, max(4, width - len(text) - 20))
            bar = ("█" * round(bar_width * fraction)).ljust(bar_width, "░")
            print("\r" + f"{bar} {line}"[:width].ljust(width), end="", flush=True)
        elif now - self.last_print_time >= self.interval_seconds:
            print(line)
            self.last_print_time = now

    def print_message(self, text: str) -> None:
        """Erase the progress bar, and print a line that later updates do not overwrite."""
        if self.drawn_width:
            # Overwrite with spaces, because legacy Windows consoles lack ANSI escape sequences.
            print("\r" + " " * self.drawn_width, end="\r")
        print(text)
        self.drawn_width = 0

    def close(self) -> None:
        if self.drawn_width:
            print()
        self.drawn_width = 0


def format_duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02d}:{seconds:02d}" if hours else f"{minutes}:{seconds:02d}"
