"""The notebook for Colab and Kaggle, in a real kernel: nox -s notebook"""

import shutil

import pytest
from places import ROOT

import torch_repro

NOTEBOOK = ROOT / "notebooks/free_gpu.ipynb"


@pytest.mark.notebook
def test_it_bisects_and_hands_back_cells(cli, releases, script):
    import nbclient
    import nbformat

    script(name="checkout/repros/bug.py")
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    (parameters,) = [
        cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())
    ]
    parameters.source += "\nSOURCE, SCRIPT, DEVICE = 'checkout', 'repros/bug.py', 'cpu'"
    parameters.source += "\nBISECT = SLICE = '--from 1.3 --to 1.3'"
    nbclient.execute(notebook)
    assert "was fixed in 1.3.1" in str([cell.get("outputs") for cell in notebook.cells])

    shutil.unpack_archive("cells.zip", "handed-back")
    cli("merge", "handed-back/cells")
    assert torch_repro.read_results()[0].verdicts == {"1.3.0": "reproduced", "1.3.1": "passed"}
