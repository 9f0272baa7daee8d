"""docs/tour.ipynb runs, and displays its results."""

import pytest
from helpers import IMPORT_PATH, ROOT, WINE

pytestmark = pytest.mark.skipif(WINE, reason="Wine cannot load rpds, which nbformat requires")


def read_notebook():
    import nbformat

    return nbformat.read(ROOT / "docs" / "tour.ipynb", as_version=4)


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    """Execute the notebook, and return each displayed result by MIME type."""
    from nbclient import NotebookClient

    notebook = read_notebook()
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("PYTHONPATH", IMPORT_PATH)
        NotebookClient(notebook).execute(cwd=tmp_path_factory.mktemp("notebook"))
    return [x.data for cell in notebook.cells for x in cell.get("outputs", []) if "data" in x]


def test_notebook_is_stored_without_outputs():
    assert not any(cell.get("outputs") for cell in read_notebook().cells)


@pytest.mark.slow
def test_notebook_displays_both_figures(outputs):
    assert sum("image/png" in output for output in outputs) == 2


@pytest.mark.slow
def test_notebook_displays_the_comparison_table(outputs):
    assert any("| task | K=1 | K=4" in output.get("text/markdown", "") for output in outputs)


@pytest.mark.slow
def test_notebook_displays_both_verdicts(outputs):
    verdicts = [output["text/plain"].partition(":")[0] for output in outputs[-2:]]
    assert verdicts == ["unbiased", "biased"]
