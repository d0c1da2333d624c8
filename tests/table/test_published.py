"""What is committed in results/ and the README belongs to the scripts in repros/."""

import pytest
from fake_results import REPROS
from gpu_endings import emulated_endings, real_endings

from torch_repro._results.folder import ResultsFolder
from torch_repro._results.table import make_table
from torch_repro._script.options import Options
from torch_repro._script.repro import load_repro
from torch_repro._table.markdown import with_table
from torch_repro._table.scripts import open_scripts
from torch_repro._verdict.bug import Bug
from torch_repro._verdict.outcome import Ending, Outcome

RESULTS = ResultsFolder(REPROS.parent / "results").read()


def test_the_results_are_those_of_the_repros():
    with open_scripts(Options(arguments=(str(REPROS),))) as entries:
        wanted = {
            e.name: (e.header.script, e.header.hash, e.header.workaround_hash) for e in entries
        }
    headers = {name: file.header for name, file in RESULTS.repros.items()}
    found = {name: (h.script, h.hash, h.workaround_hash) for name, h in headers.items()}
    assert found == wanted, "run `torch-repro matrix`"


def test_the_readme_shows_the_results():
    readme = (REPROS.parent / "README.md").read_text()
    assert with_table(readme, make_table(RESULTS), "README.md") == readme, (
        "run `torch-repro publish --readme README.md`"
    )


def test_every_repro_explains_itself():
    for row in make_table(RESULTS).rows:
        about = row.about
        assert all([about.title, about.source, about.kind, about.cause, about.workaround]), row.name
        assert about.workaround_edit or about.kind == "control", row.name


@pytest.mark.parametrize("name", ["jit_two_fc", "deform_conv_apex_o1", "se_block_grad_dtype"])
def test_a_broken_gpu_is_not_taken_for_a_founding_report(name):
    bug = Bug.of(load_repro(REPROS / f"{name}.py"))
    for error in (
        "CUDA error: CUBLAS_STATUS_INTERNAL_ERROR when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_EXECUTION_FAILED",
        "The following operation failed in the TorchScript interpreter.\nnvrtc: error",
        "CUDA error: an illegal memory access was encountered",
    ):
        assert bug.pattern
        assert not bug.accepts(Outcome(Ending.RAISED, "RuntimeError", error))


def test_every_wording_of_a_layer_on_the_wrong_device_is_expected():
    bug = Bug.of(load_repro(REPROS / "layer_norm_wrong_device.py"))
    for error in (
        "Expected object of backend CPU but got backend CUDA for argument #3 'tensor1'",
        "CUDA error: an illegal memory access was encountered",
        "Expected all tensors to be on the same device, but found at least two devices",
    ):
        assert bug.pattern.search(error)


def test_emulated_verdicts_agree_with_the_cells_of_real_gpus():
    rows = make_table(RESULTS).rows
    emulated, real = emulated_endings(rows), real_endings(rows)
    shared = emulated.keys() & real.keys()
    assert len(shared) > len(real) / 2
    assert {key: emulated[key] for key in shared} == {key: real[key] for key in shared}
