"""Reading and writing progress.csv, including a file that a spreadsheet has reformatted."""

import codecs
import csv
import io
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kfold_np.errors import InputError
from kfold_np.numerics import Array
from kfold_np.utils.files import guard_write, write_atomically

Columns = dict[str, Array]
Row = dict[str, Any]
# Each row's cells, keyed by its range of line indices. A quoted cell may span several lines.
_RowsByLines = dict[range, list[str]]

REQUIRED_COLUMNS = (
    *("iteration", "steps", "seconds", "episodes", "return_mean", "return_std", "length_mean"),
    *("kl", "explained_variance", "explained_variance_train"),
)
NUMERIC_COLUMNS = (
    *REQUIRED_COLUMNS,
    *("diverged", "sample_seconds", "update_seconds", "entropy", "success_rate"),
    *("groups", "seed_correlation"),
)
COLUMNS = (*NUMERIC_COLUMNS, "note")
INTEGER_COLUMNS = ("iteration", "steps", "episodes", "diverged", "groups")
# In these columns, NaN is stored as an empty cell. A column that is absent is all NaN.
NULLABLE_COLUMNS = (
    *("explained_variance", "explained_variance_train"),
    *("entropy", "success_rate", "seed_correlation"),
)


def format_csv(rows: Iterable[Iterable[Any]], delimiter: str = ",", newline: str = "\n") -> str:
    """Format `rows` as CSV, escaping any text that a spreadsheet would evaluate as a formula."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter=delimiter, lineterminator=newline)
    writer.writerows(map(_escape_formula, row) for row in rows)
    return buffer.getvalue()


def _escape_formula(value: Any) -> Any:
    is_text = isinstance(value, str) and np.isnan(_parse_float(value.replace(",", ".")))
    return f"'{value}" if is_text and value.lstrip().startswith(("=", "+", "-", "@")) else value


@dataclass(frozen=True)
class ProgressLog:
    """A parsed progress.csv, with the CSV dialect that appended rows must use."""

    path: Path
    columns: Columns  # Sorted by iteration.
    text: str  # The file's content, without the rows that `columns` omits.
    header: list[str]
    delimiter: str
    newline: str
    decimal_comma_columns: set[str]

    def append_row(self, row: Row) -> None:
        cells = [self._format_cell(name, row.get(name)) for name in self.header]
        line = format_csv([cells], self.delimiter, self.newline)
        with guard_write(self.path), self.path.open("r+b") as file:
            file.seek(0, os.SEEK_END)
            file.write(line.encode())
            file.flush()
            os.fsync(file.fileno())  # The row must be on disk before its checkpoint is written.

    def _format_cell(self, name: str, value: Any) -> Any:
        if value is None or (name in NULLABLE_COLUMNS and not np.isfinite(value)):
            return ""
        return str(value).replace(".", ",") if name in self.decimal_comma_columns else value


def truncate_progress_log(path: Path, iteration: int) -> ProgressLog:
    """Remove only the rows after `iteration`. If `iteration` is 0, create a new log."""
    if iteration == 0:
        write_atomically(path, format_csv([COLUMNS]).encode())
    log = _read_log(path, up_to=iteration)
    if (row_count := len(log.columns["iteration"])) < iteration:
        raise InputError(
            f"{path} has {row_count} rows, but the checkpoint is at iteration {iteration}"
        )
    if iteration > 0:
        write_atomically(path, log.text.encode())
    return log


def read_progress(path: Path, up_to: int | None = None) -> Columns:
    """Return the columns, sorted by iteration, without the rows after iteration `up_to`."""
    return _read_log(path, up_to).columns


def compute_final_return(log: Columns) -> float:
    """Return the mean episode return of the iterations that end in the last 10% of the steps."""
    is_final = log["steps"] > 0.9 * log["steps"][-1]
    return float(np.average(log["return_mean"][is_final], weights=log["episodes"][is_final]))


def _read_log(path: Path, up_to: int | None) -> ProgressLog:
    try:
        # An incremental decoder ignores a truncated multibyte character at the end of the file.
        text = codecs.getincrementaldecoder("utf-8")().decode(path.read_bytes())
        return _parse_log(path, io.StringIO(text, newline="").readlines(), up_to)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8: save it as CSV UTF-8") from None
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path}: {error}") from None


def _parse_log(path: Path, lines: list[str], up_to: int | None) -> ProgressLog:
    header_index, delimiter = _find_header(lines)
    header, rows = _split_rows(lines, header_index, delimiter)
    omitted_lines: set[int] = set()
    if len(rows) > (up_to or 0):
        last_range, last_row = next(reversed(rows.items()))
        has_newline = lines[-1].endswith(("\n", "\r"))
        if len(last_row) < (_count_required_cells(header) if has_newline else len(header)):
            del rows[last_range]  # A crash or a full disk truncated this row.
            omitted_lines.update(last_range)

    columns, decimal_comma_columns = _parse_columns(header, rows)
    order, line_ranges = _compute_row_order(columns), list(rows)
    kept_indices = order[:up_to]
    omitted_lines.update(line for i in order[len(kept_indices) :] for line in line_ranges[i])
    columns = {name: column[kept_indices] for name, column in columns.items()}

    header_line = lines[header_index]
    newline = header_line[len(header_line.rstrip("\r\n")) :] or "\n"
    text = "".join(line for i, line in enumerate(lines) if i not in omitted_lines)
    if not text.endswith(("\n", "\r")):
        text += newline
    return ProgressLog(path, columns, text, header, delimiter, newline, decimal_comma_columns)


def _find_header(lines: list[str]) -> tuple[int, str]:
    """Return the header's line index, and the delimiter next to its return_mean cell."""
    for index, line in enumerate(lines):
        match = re.search(r"(?i)(?:([,;\t|])[\"' ]*)?\breturn[_ ]mean\b[\"' ]*([,;\t|])?", line)
        # Require a second column name, because a title line may contain the first.
        if match and re.search(r"(?i)return[_ ]std", line):
            return index, match[2] or match[1] or ","
    raise ValueError("no header with the columns return_mean and return_std (is the file UTF-8?)")


def _split_rows(
    lines: list[str], header_index: int, delimiter: str
) -> tuple[list[str], _RowsByLines]:
    """Return the column names and the non-empty rows."""
    table_lines = [lines[header_index].removeprefix("\ufeff"), *lines[header_index + 1 :]]
    reader = csv.reader(table_lines, delimiter=delimiter, skipinitialspace=True)
    header, rows = _parse_header(next(reader)), {}
    stop = header_index + reader.line_num
    for row in reader:
        start, stop = stop, header_index + reader.line_num
        if "".join(row).strip():
            rows[range(start, stop)] = row
    return header, rows


def _parse_header(cells: list[str]) -> list[str]:
    """Normalize the case and whitespace of only those `cells` that match `COLUMNS`."""
    normalized = [cell.strip().lower().replace(" ", "_") for cell in cells]
    header = [name if name in COLUMNS else cell.strip() for name, cell in zip(normalized, cells)]
    for name in COLUMNS:
        if (count := header.count(name)) > 1 or (count == 0 and name in REQUIRED_COLUMNS):
            raise ValueError(f"expected the column {name} once in the header, got it {count} times")
    return header


def _count_required_cells(header: list[str]) -> int:
    """Return the minimum length of a row. A spreadsheet may omit trailing empty cells."""
    required_names = set(header) & set(NUMERIC_COLUMNS) - set(NULLABLE_COLUMNS)
    return 1 + max(map(header.index, required_names))


def _parse_columns(header: list[str], rows: _RowsByLines) -> tuple[Columns, set[str]]:
    """Return the columns in file order, and the names of those that use a decimal comma."""
    min_cell_count = _count_required_cells(header)
    for line_range, row in rows.items():
        if len(row) < min_cell_count or "".join(row[len(header) :]).strip():
            raise ValueError(f"line {line_range.stop} has {len(row)} cells, expected {len(header)}")
        row += [""] * (len(header) - len(row))
    cells = {name: [row[i] for row in rows.values()] for i, name in enumerate(header) if name}
    for name in NULLABLE_COLUMNS:
        cells.setdefault(name, [""] * len(rows))
    decimal_comma_columns = _find_decimal_comma_columns(cells)
    columns = {
        name: _parse_numbers(name, column, name in decimal_comma_columns, list(rows))
        if name in NUMERIC_COLUMNS
        else np.array(column, str)
        for name, column in cells.items()
    }
    return columns, decimal_comma_columns


def _compute_row_order(columns: Columns) -> Array:
    """Return the row indices sorted by iteration, and check that no iteration is missing."""
    order = columns["iteration"].argsort()
    mismatches = np.flatnonzero(columns["iteration"][order] != np.arange(1, len(order) + 1))
    if len(mismatches):
        raise ValueError(f"iteration {mismatches[0] + 1} is missing, or an earlier one is repeated")
    steps = columns["steps"][order]
    for index in np.flatnonzero(np.diff(steps) <= 0):
        raise ValueError(
            f"the column steps must be strictly increasing, got {steps[index]} then "
            f"{steps[index + 1]} at iteration {index + 2}: it may have been rounded"
        )
    return order


def _find_decimal_comma_columns(cells: dict[str, list[str]]) -> set[str]:
    """Return the decimal-comma column names; none if all commas may be thousands separators."""
    candidates = {n for n in NUMERIC_COLUMNS if n in cells and "." not in "".join(cells[n])}
    confirmed = {name for name in candidates if any(map(_has_decimal_comma, cells[name]))}
    return confirmed | (candidates - set(INTEGER_COLUMNS)) if confirmed else set()


def _has_decimal_comma(cell: str) -> bool:
    """Return whether `cell` has a comma that is not a valid thousands separator."""
    return "," in cell and not re.fullmatch(r"\s*-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?\s*", cell)


def _parse_numbers(
    name: str, cells: list[str], uses_decimal_comma: bool, line_ranges: list[range]
) -> Array:
    """Parse a numeric column. A cell such as 1,234 is rejected if its comma is ambiguous."""
    normalized = cells
    if uses_decimal_comma:
        normalized = [cell.replace(",", ".") for cell in cells]
    elif name in INTEGER_COLUMNS or "." in "".join(cells):
        normalized = [cell if _has_decimal_comma(cell) else cell.replace(",", "") for cell in cells]
    values = np.array([_parse_float(cell) for cell in normalized])
    is_valid = np.isfinite(values)
    if name in INTEGER_COLUMNS:
        minimum = 0 if name == "diverged" else 1
        is_valid &= (values == values.round()) & (minimum <= values) & (values < 2**53)
    if name in NULLABLE_COLUMNS:
        is_valid |= np.array([not cell.strip() for cell in cells], bool)
    if not is_valid.all():
        index, example = int(is_valid.argmin()), "1234" if name in INTEGER_COLUMNS else "1234.5"
        raise ValueError(
            f"line {line_ranges[index].stop}: {name} is {cells[index]!r}, "
            f"expected a number such as {example}"
        )
    return values.astype(int) if name in INTEGER_COLUMNS else values


def _parse_float(cell: str) -> float:
    """Return NaN if `cell` is not a number."""
    try:
        return float(cell)
    except ValueError:
        return np.nan
