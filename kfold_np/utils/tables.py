"""Tables for the terminal and for Markdown. The first row is the header."""

import re
from collections.abc import Sequence
from typing import Any

Rows = Sequence[Sequence[Any]]


def format_number(value: Any) -> str:
    """Format a float to about four significant digits, None as a dash, and text as one line."""
    if value is None:
        return "-"
    if isinstance(value, float):
        # Adding 0.0 converts -0.0 to 0.0.
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e7 else f"{value + 0.0:.4g}"
    return re.sub(r"[\x00-\x1f\x7f]", " ", str(value))


def format_mean_and_std(mean: float | None, std: float | None) -> str:
    return format_number(mean) if std is None else f"{format_number(mean)} ± {format_number(std)}"


def format_interval(estimate: float | None, low: float | None, high: float | None) -> str:
    bounds = "" if low is None else f" [{format_number(low)}, {format_number(high)}]"
    return format_number(estimate) + bounds


def format_text_table(rows: Rows) -> str:
    cells = [[format_number(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def escape_markdown(text: str) -> str:
    """Escape inline Markdown syntax. Intraword underscores and non-link brackets need no escape."""
    return re.sub(r"[\\`*|<>&~$]|\](?=\()|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)


def format_markdown_table(rows: Rows) -> str:
    cells = [[escape_markdown(format_number(value)) for value in row] for row in rows]
    cells.insert(1, ["---"] * len(cells[0]))
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)
