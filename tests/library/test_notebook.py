import ast

import nbformat
from nbclient import NotebookClient

from tests.support.docs import ROOT


def test_the_notebook_runs_in_a_real_kernel_and_plots_the_sweep(tmp_path, monkeypatch):
    monkeypatch.setenv("MPLCONFIGDIR", str(tmp_path))
    notebook = nbformat.read(ROOT / "examples" / "sweep.ipynb", as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": ROOT / "examples"}}).execute()

    loaded, compared, plotted = (cell.outputs for cell in notebook.cells if "outputs" in cell)
    assert [each.output_type for each in loaded + compared] == ["execute_result"] * 2
    assert "4 nodes" in loaded[0].data["text/plain"]
    assert "empty nodes" in compared[0].data["text/html"]
    empty_nodes = ast.literal_eval(plotted[0].data["text/plain"])
    assert (empty_nodes["0"], empty_nodes["8"]) == (0, 2)
    assert "image/png" in plotted[1].data
