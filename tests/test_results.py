"""The published results are reproducible from the stored runs."""

import csv
import json
import shutil
from importlib import import_module
from pathlib import Path

import pytest
from helpers import ROOT

RESULTS = ROOT / "benchmarks" / "results"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["results.md", "performance.md"])
def test_documented_tables_match_the_stored_runs(name, cli, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    draw = import_module("draw")
    monkeypatch.setattr(draw, "DOCS_DIRECTORY", Path())  # Write figures to the temporary directory.
    # For speed, run the commands in this process and skip the rendering of figures.
    monkeypatch.setattr(
        draw, "run_json_command", lambda *words: json.loads(cli(*words, "--json")[1])
    )
    monkeypatch.setattr("kfold_np.plotting.figures.render_figure", lambda canvas, format: b"")
    page = (ROOT / "docs" / name).read_text("utf-8")
    assert "<!-- end -->" in page and draw.render_page(page) == page


@pytest.mark.slow
@pytest.mark.parametrize("archive", sorted(RESULTS.glob("*.zip")), ids=lambda path: path.stem)
def test_summary_csv_matches_its_archive(archive, cli, monkeypatch):
    def read_aucs(path):
        with path.open() as file:
            rows = csv.DictReader(file)
            return {(row["env"], row["label"], row["seed"]): float(row["auc"]) for row in rows}

    monkeypatch.setattr("kfold_np.experiments.report.is_matplotlib_installed", lambda: False)
    shutil.unpack_archive(archive, "runs")
    assert cli("report", "runs", "--out", "out")[0] == 0
    assert read_aucs(archive.with_suffix(".csv")) == pytest.approx(read_aucs(Path("out/runs.csv")))
