import sys

import pytest

from kfold_np.utils import progress_line
from kfold_np.utils.progress_line import ProgressLine, format_duration


def test_piped_updates_are_rate_limited(capsys, monkeypatch):
    monkeypatch.setattr(progress_line, "perf_counter", iter([0, 5, 10]).__next__)
    line = ProgressLine(interval_seconds=10)
    for fraction in (0, 0.125, 0.25):
        line.update(fraction, "text")
    assert capsys.readouterr().out.splitlines() == ["  0%  text", " 25%  text  0:30 left"]


def test_message_erases_progress_bar(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "40")
    line = ProgressLine()
    line.update(0.5)
    line.print_message("message")
    _, bar, erased, message = capsys.readouterr().out.split("\r")
    assert (len(bar), erased, message) == (39, " " * 39, "message\n")


@pytest.mark.parametrize(("seconds", "expected"), [(0, "0:00"), (59.6, "1:00"), (3725, "1:02:05")])
def test_duration_omits_zero_hours(seconds, expected):
    assert format_duration(seconds) == expected
