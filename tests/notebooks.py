"""Notebooks, run by a real kernel."""

from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook


def executed(notebook, folder):
    """Return each code cell's outputs."""
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": folder}}).execute()
    return [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]


def outputs_of(cells, folder):
    return executed(new_notebook(cells=list(map(new_code_cell, cells))), folder)
