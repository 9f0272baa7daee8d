import csv
import io
from pathlib import Path

import numpy as np
import pytest
from helpers import train_small_run
from numpy.testing import assert_equal

from kfold_np import InputError, resume
from kfold_np.storage.progress import (
    COLUMNS,
    NULLABLE_COLUMNS,
    compute_final_return,
    format_csv,
    read_progress,
    truncate_progress_log,
)

pytestmark = pytest.mark.usefixtures("no_figures")
LOG_PATH = Path("progress.csv")
VALUES = {
    "iteration": [1, 2, 3],
    "steps": [5000, 10000, 15000],
    "seconds": [0.5, 1.125, 2.125],
    "episodes": [20, 5, 4],
    "return_mean": [12.5, 1234.5, -2.125],
    "kl": [0.01, 1e-05, 0.02],
    "diverged": [0, 0, 1],
    "groups": [5, 5, 4],
    "note": ["", "zero gradient", "zero gradient"],
}
HEADER = list(COLUMNS)
*ROWS, NEW_ROW = ([VALUES.get(name, [0.25] * 3)[i] for name in HEADER] for i in range(3))


def format_log(rows=(HEADER, *ROWS), format_cell=str, **dialect):
    buffer = io.StringIO()
    writer = csv.writer(buffer, **{"lineterminator": "\n"} | dialect)
    writer.writerows(map(format_cell, row) for row in rows)
    return buffer.getvalue()


def format_decimal_comma(value):
    return str(value).replace(".", ",")


def parse_log(text):
    LOG_PATH.write_bytes(text.encode())
    return read_progress(LOG_PATH)


REFORMATTED_LOGS = {
    "BOM with CRLF": "\ufeff" + format_log(lineterminator="\r\n"),
    "CR": format_log(lineterminator="\r"),
    "semicolons": format_log(format_cell=format_decimal_comma, delimiter=";"),
    "quoted decimal commas": format_log(format_cell=format_decimal_comma),
    "tabs": format_log(delimiter="\t"),
    "all cells quoted": format_log(quoting=csv.QUOTE_ALL),
    "thousands separators": format_log(format_cell=lambda x: x if isinstance(x, str) else f"{x:,}"),
    "spaces after delimiters": format_log().replace(",", ", "),
    "title with empty rows": "sep=,\nMy run,,\n\n" + format_log() + ",,,\n\n",
    "reversed rows": format_log([HEADER, *ROWS[::-1]]),
    "reversed columns": format_log([row[::-1] for row in (HEADER, *ROWS)]),
    "uppercase header": format_log([[name.upper() for name in HEADER], *ROWS]),
    "no final newline": format_log().rstrip(),
}


@pytest.mark.parametrize("text", REFORMATTED_LOGS.values(), ids=REFORMATTED_LOGS)
def test_reformatted_log_has_same_values(text):
    assert_equal(parse_log(text), dict(zip(HEADER, zip(*ROWS))))


@pytest.mark.parametrize("text", REFORMATTED_LOGS.values(), ids=REFORMATTED_LOGS)
def test_row_is_appended_in_dialect_of_reformatted_log(text):
    LOG_PATH.write_bytes(text.encode())
    truncate_progress_log(LOG_PATH, 2).append_row(dict(zip(HEADER, NEW_ROW)))
    assert LOG_PATH.read_bytes().startswith(text.encode())
    assert [read_progress(LOG_PATH)[name][2] for name in HEADER] == NEW_ROW


ANNOTATED_ROWS = [
    ["My return_mean"],
    ["custom", *HEADER, ""],
    [-2.11, *ROWS[0], "=A3\nsecond line"],
    ["", *ROWS[1], ""],
]


def encode_annotated_log(row_count):
    dialect = {"delimiter": ";", "lineterminator": "\r\n"}
    return format_log(ANNOTATED_ROWS[: 2 + row_count], format_decimal_comma, **dialect).encode()


def test_truncation_preserves_user_cells():
    LOG_PATH.write_bytes(encode_annotated_log(row_count=2))
    truncate_progress_log(LOG_PATH, 1)
    assert LOG_PATH.read_bytes() == encode_annotated_log(row_count=1)


def test_appended_row_leaves_user_columns_empty():
    LOG_PATH.write_bytes(encode_annotated_log(row_count=1))
    truncate_progress_log(LOG_PATH, 1).append_row(dict(zip(HEADER, ROWS[1])))
    assert LOG_PATH.read_bytes() == encode_annotated_log(row_count=2)


def test_resume_preserves_user_column():
    path = train_small_run().path / "progress.csv"
    path.write_text(path.read_text().replace(",", ";").replace("\n", ";custom\n"))
    progress = resume(path.parent, iterations=3, workers=1).progress
    assert progress["custom"].tolist() == ["custom", "custom", ""]


@pytest.mark.parametrize("value", [np.nan, None])
@pytest.mark.parametrize("name", NULLABLE_COLUMNS)
def test_missing_value_round_trips_as_empty_cell(name, value):
    truncate_progress_log(LOG_PATH, 0).append_row(dict(zip(HEADER, ROWS[0])) | {name: value})
    assert next(csv.DictReader(LOG_PATH.read_text().splitlines()))[name] == ""
    assert_equal(read_progress(LOG_PATH)[name], [np.nan])


def test_omitted_trailing_empty_cells_are_accepted():
    header = [name for name in HEADER if name != "success_rate"] + ["success_rate"]
    rows = [[row[HEADER.index(name)] for name in header[:-2]] for row in ROWS]
    assert_equal(parse_log(format_log([header, *rows]))["success_rate"], [np.nan, np.nan])


def list_truncated_logs():
    """Return the log truncated at each offset of its last row's numeric cells."""
    text = format_log()
    return [text[:end] for end in range(text.index("\n2,") + 2, text.index(",zero"))]


def test_read_ignores_incomplete_last_row():
    for text in list_truncated_logs():
        assert parse_log(text)["iteration"].tolist() == [1], text


def test_truncation_removes_incomplete_last_row():
    for text in list_truncated_logs():
        LOG_PATH.write_bytes(text.encode())
        truncate_progress_log(LOG_PATH, 1)
        assert LOG_PATH.read_text() == format_log([HEADER, ROWS[0]]), text


def test_truncation_rejects_log_shorter_than_checkpoint():
    LOG_PATH.write_bytes(format_log().encode())
    with pytest.raises(InputError, match="has 2 rows, but the checkpoint is at iteration 3"):
        truncate_progress_log(LOG_PATH, 3)


@pytest.mark.slow
def test_report_lists_run_with_incomplete_row_as_unfinished(cli):
    train_small_run(out="sweep/complete")
    path = train_small_run(seed=1, out="sweep/truncated").path / "progress.csv"
    path.write_bytes(path.read_bytes()[:-50])
    status, stdout, _ = cli("report", "sweep")
    assert status == 0
    assert "truncated is unfinished" in stdout


INVALID_LOGS = {
    "no header": "",
    "column kl": format_log().replace("kl,", "k1,"),
    "line 3: return_mean is ''": format_log().replace("1234.5", ""),
    "line 3: return_mean is '#DIV/0!'": format_log().replace("1234.5", "#DIV/0!"),
    "line 3: return_mean is '1,234'": format_log()
    .replace("1234.5", '"1,234"')
    .replace("12.5", "12"),
    f"line 3 has {len(HEADER) + 1} cells": format_log().replace("1234.5", "1234,5"),
    "iteration 1 is missing": format_log([HEADER, ROWS[1]]),
    "line 2 has 5 cells": format_log([HEADER, ROWS[0][:5], ROWS[1]]),
    "steps must be strictly increasing": format_log().replace("10000", "5000"),
}


@pytest.mark.parametrize("message", INVALID_LOGS)
def test_invalid_log_error_names_cause(message):
    with pytest.raises(InputError, match=message):
        parse_log(INVALID_LOGS[message])


def test_final_return_is_episode_weighted_mean_of_last_10_percent():
    log = {"steps": [50, 90, 95, 100], "return_mean": [0, 0, 10, 20], "episodes": [9, 9, 3, 1]}
    assert compute_final_return({name: np.array(x) for name, x in log.items()}) == 12.5


def test_csv_escapes_spreadsheet_formulas():
    assert format_csv([["=1+1", "@x", -1.5, "a,b"]]) == "'=1+1,'@x,-1.5,\"a,b\"\n"
