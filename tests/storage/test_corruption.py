"""Fuzz tests: corruption raises no exception but InputError, and reformatting changes no value."""

import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, TWO_STATE, rngs
from hypothesis import given
from numpy.testing import assert_equal

from kfold_np import InputError
from kfold_np.audit.mdp import read_mdp
from kfold_np.storage.config_file import read_config
from kfold_np.storage.progress import compute_final_return, read_progress, truncate_progress_log

STORED_RUN = ROOT / "tests" / "stored" / "format-1"
STORED_CONFIG = json.loads((STORED_RUN / "config.json").read_bytes())
STORED_LOG = (STORED_RUN / "progress.csv").read_bytes()
REPLACEMENT_BYTES = [
    *(bytes([byte]) for byte in b"\0\xff\xce\n\r\t ,;.-\"'[]{}:019e"),
    *(b"", b"nan", b"inf", b"1e999", b"1e30", b"9" * 400, b"\xef\xbb\xbf", b"return_mean"),
]
REPLACEMENT_VALUES = [
    *(None, True, False, 0, -1, 1, 0.5, 1e308, 10**400, float("nan"), float("inf")),
    *("", "x", "1", "\0", "\ud800", [], [[]], [None], [1, [2]], ["a"], {}, {"a": 1}, [{}]),
]
TRIALS_PER_SEED = 25


def choose_item(items, rng):
    return items[rng.integers(len(items))]


def corrupt_bytes(content, rng):
    """Replace one to three byte ranges, each of which may extend to the end of `content`."""
    for _ in range(rng.integers(1, 4)):
        start = rng.integers(len(content) + 1)
        stop = start + choose_item([0, 1, 1, 2, 5, 20, len(content)], rng)
        content = content[:start] + choose_item(REPLACEMENT_BYTES, rng) + content[stop:]
    return content


def corrupt_value(value, rng):
    """Replace or delete one element of a JSON value, at any depth."""
    if not (isinstance(value, dict | list) and value) or rng.random() < 0.2:
        return choose_item(REPLACEMENT_VALUES, rng)
    value = value.copy()
    key = choose_item(list(value) if isinstance(value, dict) else range(len(value)), rng)
    value[key] = corrupt_value(value[key], rng)
    if rng.random() < 0.1:
        del value[key]
    return value


def write_corrupt_json(content, rng):
    path = Path("corrupt.json")
    if rng.random() < 0.3:
        path.write_bytes(corrupt_bytes(json.dumps(content).encode(), rng))
    else:
        path.write_text(json.dumps(corrupt_value(content, rng)))
    return path


def write_reformatted_json(content, rng):
    """Write `content` with a random key order, indentation, line ending and encoding."""
    shuffled = {key: content[key] for key in rng.permutation(list(content)).tolist()}
    text = json.dumps(shuffled, indent=choose_item([None, 0, 4, "\t"], rng))
    text = text.replace("\n", choose_item(["\n", "\r\n"], rng))
    path = Path("reformatted.json")
    path.write_bytes(text.encode(choose_item(["utf-8", "utf-8-sig", "utf-16"], rng)))
    return path


def reformat_log(content, rng):
    """Return the log with a random row order, column order, CSV dialect and encoding."""
    header, *rows = (line.split(",") for line in content.decode().splitlines())
    table = np.array([header, *rng.permutation(rows)])[:, rng.permutation(len(header))]
    delimiter, decimal_mark = choose_item([",.", ";.", ";,", "\t.", "\t,", "|."], rng)
    quote, newline = choose_item(["", '"'], rng), choose_item(["\n", "\r\n", "\r", "\n\n"], rng)
    text = "".join(
        delimiter.join(quote + cell.replace(".", decimal_mark) + quote for cell in row) + newline
        for row in table
    )
    return text.encode(choose_item(["utf-8", "utf-8-sig"], rng))


@pytest.mark.slow
@given(rngs)
def test_corrupt_log_raises_only_input_error(rng):
    path = Path("progress.csv")
    for _ in range(TRIALS_PER_SEED):
        path.write_bytes(corrupt_bytes(STORED_LOG, rng))
        with suppress(InputError):
            log = read_progress(path)
            if len(log["steps"]):
                compute_final_return(log)
                assert truncate_progress_log(path, 1).columns["steps"] == log["steps"][0]


@given(rngs)
def test_corrupt_config_raises_only_input_error(rng):
    for _ in range(TRIALS_PER_SEED):
        with suppress(InputError):
            read_config(write_corrupt_json(STORED_CONFIG, rng))


@given(rngs)
def test_corrupt_mdp_raises_only_input_error(rng):
    for _ in range(TRIALS_PER_SEED):
        with suppress(InputError):
            read_mdp(write_corrupt_json(TWO_STATE, rng)).true_gradient()


@given(rngs)
def test_reformatted_log_has_same_values(rng):
    path = Path("progress.csv")
    path.write_bytes(reformat_log(STORED_LOG, rng))
    assert_equal(read_progress(path), read_progress(STORED_RUN / "progress.csv"))


@given(rngs)
def test_reformatted_config_has_same_settings(rng):
    path = write_reformatted_json(STORED_CONFIG, rng)
    assert read_config(path) == read_config(STORED_RUN / "config.json")


def test_config_accepts_integer_written_as_float():
    path = Path("config.json")
    path.write_text(json.dumps(STORED_CONFIG | {"K": float(STORED_CONFIG["K"])}))
    assert read_config(path) == read_config(STORED_RUN / "config.json")


@given(rngs)
def test_reformatted_mdp_has_same_gradient(rng):
    original = Path("original.json")
    original.write_text(json.dumps(TWO_STATE))
    expected = read_mdp(original).true_gradient()
    assert_equal(read_mdp(write_reformatted_json(TWO_STATE, rng)).true_gradient(), expected)
