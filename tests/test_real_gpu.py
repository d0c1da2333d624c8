"""On a real GPU, with the CUDA build of torch that this Python has. See docs/untested.md."""

import sys
import textwrap
from contextlib import contextmanager
from dataclasses import replace

import pytest
from gpu_endings import emulated_endings, real_endings
from packaging.version import Version

import torch_repro
from torch_repro._boundary.pin_swap import _PinSwap
from torch_repro._results.folder import ResultsFolder, shipped_results
from torch_repro._results.table import make_table
from torch_repro._runner.local import ExistingBackend, local_gpu
from torch_repro._runner.session import Session
from torch_repro._runner.walls import WALLS, try_wall
from torch_repro._script.repro import Needs

pytestmark = pytest.mark.gpu

OLD, NEW = "2.0.0", "2.1.0"  # releases before 1.13 are traced in another way
OUT_OF_RANGE = 'torch.ones(2, device="cuda")[torch.tensor([5], device="cuda")]'
EMULATED_ROWS = [row for row in make_table(shipped_results().read()).rows if row.has_emulated]
UNTRUSTED = "# /// script\n# [tool.torch-repro]\n# untrusted = true\n# ///\n"
USES = {
    "inductor": """
        print(torch.compile(lambda x: x.sin() + 1)(torch.zeros(8, device="cuda")).sum().item())
    """,
    "pinned batches": """
        loader = torch.utils.data.DataLoader(torch.ones(8), num_workers=2, pin_memory=True)
        print(sum(batch.cuda().item() for batch in loader))
    """,
    "nccl": """
        store = "file://" + os.path.abspath("store")
        torch.distributed.init_process_group("nccl", store, rank=0, world_size=1)
        ones = torch.ones(8, device="cuda")
        torch.distributed.all_reduce(ones)
        print(ones.sum().item())
        torch.distributed.destroy_process_group()
    """,
    "profiler": """
        with torch.profiler.profile() as profile:
            total = torch.ones(8, device="cuda").sum().item()
        assert any(event.device_type.name == "CUDA" for event in profile.events())
        print(total)
    """,
}


class TwoReleases(ExistingBackend):
    """One torch under two names. A script tells them apart by `is_new`."""

    wall = None  # in place of this machine's strictest

    @contextmanager
    def open(self, spec):
        with super().open(spec) as environment:
            variables = {**environment.variables, "RELEASE": str(spec.torch)}
            yield replace(environment, variables=variables, wall=self.wall or environment.wall)


@pytest.fixture(autouse=True)
def backend(monkeypatch, index):
    backend = TwoReleases(sys.executable, local_gpu())
    assert backend.gpu, "nvidia-smi shows no GPU"
    for release in (OLD, NEW):
        index.add("torch", release)
    monkeypatch.setattr("torch_repro._runner.session.choose_backend", lambda *_: backend)
    monkeypatch.setattr(Session, "stored", lambda *_: [])
    monkeypatch.setattr(Session, "_may_be_thin", lambda *_: False)
    monkeypatch.setattr(_PinSwap, "_pins_of", lambda *_: {})  # the portable copy cannot resolve
    return backend


@pytest.fixture
def script(tmp_path):
    def write(code):
        start = f"import os\nimport torch\nis_new = os.environ['RELEASE'] == '{NEW}'\n"
        path = tmp_path / "bug.py"
        path.write_text(start + textwrap.dedent(code))
        return path

    return write


def test_a_sound_build_passes_every_check(backend):
    with backend.open(backend.spec(Version(NEW), Needs(), None)) as environment:
        assert environment.smoke_test()["driver"] == backend.gpu.driver
        assert environment.failed_gpu_checks() == {}


def test_an_error_in_the_last_kernel_is_a_failure(script):
    probe = torch_repro.run(script(OUT_OF_RANGE), NEW)
    assert probe.verdict == "reproduced"
    assert "device-side assert triggered" in probe.detail


def test_a_full_gpu_is_no_evidence(script):
    probe = torch_repro.run(script('torch.empty(10**13, device="cuda")'), NEW)
    assert probe.verdict == "cannot_run"
    assert "out of memory" in probe.detail


@pytest.mark.parametrize(
    "code",
    [
        'torch.ones(1, device="cuda:99")',
        "torch.cuda.set_device(99)",
        "torch.nn.DataParallel(torch.nn.ReLU(), device_ids=[0, 99])",
        'torch.save(torch.ones(1), "saved"); torch.load("saved", map_location="cuda:99")',
    ],
)
def test_a_gpu_that_is_not_there_is_no_evidence(script, code):
    probe = torch_repro.run(script(code), NEW)
    assert probe.verdict == "cannot_run", probe.detail


def test_the_memory_limit_does_not_count_the_gpu(script):
    probe = torch_repro.run(script('torch.ones(10**9, device="cuda")'), NEW, memory=3 * 10**9)
    assert probe.verdict == "passed", probe.detail


def test_an_endless_kernel_meets_the_time_limit_and_frees_the_gpu(script):
    endless = script("torch.cuda.init(); torch.cuda._sleep(10**12)")  # _sleep skips the start
    probe = torch_repro.run(endless, NEW, timeout=20)
    assert probe.verdict == "cannot_run", probe.detail
    assert torch_repro.run(script('torch.ones(1, device="cuda")'), NEW).verdict == "passed"


@pytest.mark.parametrize("wall", WALLS)
@pytest.mark.parametrize("use", USES)
def test_a_report_can_use_the_gpu_behind_each_wall(backend, script, wall, use):
    if not try_wall(wall).works:
        pytest.skip(try_wall(wall).detail)
    backend.wall = wall
    path = script(USES[use])
    path.write_text(UNTRUSTED + path.read_text())
    probe = torch_repro.run(path, NEW)
    assert (probe.verdict, probe.stdout.split()[-1:]) == ("passed", ["8.0"]), probe.detail


def test_compare_sees_the_gpus_memory_and_kernels_that_nothing_waits_for(script):
    code = """
        kept = torch.empty(2**28 if is_new else 2**27, dtype=torch.uint8, device="cuda")
        torch.cuda._sleep(6 * 10**9 if is_new else 10**9)
    """
    found = torch_repro.compare(script(code), OLD, NEW)
    assert (found.memory.before, found.memory.after) == (2**27, 2**28)
    assert found.time.verdict == "different", found.time


def test_compare_names_the_operator_whose_precision_changed(script):
    code = """
        torch.backends.cuda.matmul.allow_tf32 = is_new
        matrix = torch.linspace(0, 1, 256 * 256, device="cuda").view(256, 256)
        print((matrix @ matrix)[3, 3].item())
    """
    found = torch_repro.compare(script(code), OLD, NEW)
    assert found.operator, found
    assert (found.operator.name, found.operator.line) == ("aten.mm.default", 7)


def test_explain_names_an_operator_of_the_backward_pass(script):
    code = """
        torch.use_deterministic_algorithms(is_new)
        images = torch.ones(1, 1, 4, 4, device="cuda", requires_grad=True)
        torch.nn.functional.adaptive_max_pool2d(images, 3).sum().backward()
    """
    found = torch_repro.explain(script(code), OLD, NEW)
    assert (operator := found.operator), found
    assert (operator.name, operator.line) == ("aten.adaptive_max_pool2d_backward.default", 7)


def test_a_random_operator_is_not_blamed_for_an_earlier_draw(script):
    code = """
        drawn = [torch.rand(size, device="cuda") for size in ([4, 5, 6] if is_new else [4, 6])]
        assert sum(tensor.numel() for tensor in drawn) == 10
    """
    found = torch_repro.explain(script(code), OLD, NEW)
    assert found.operator is None, found


def test_reduce_forks_confined_candidates_that_use_the_gpu(script):
    code = f"""
        layer = torch.nn.Linear(4, 4).cuda()
        print(layer(torch.ones(4, device="cuda")))
        {OUT_OF_RANGE}
    """
    reduced = torch_repro.reduce(script(code), NEW, budget=60)
    assert "Linear" not in reduced.script
    assert "cuda" in reduced.script


@pytest.mark.parametrize("row", EMULATED_ROWS, ids=lambda row: row.name)
def test_an_emulated_verdict_holds_on_a_real_gpu(row, tmp_path):
    (path := tmp_path / f"{row.name}.py").write_text(row.script)
    torch_repro.matrix(path, python=sys.executable, device="cuda", results=tmp_path / "cells")
    real = real_endings(make_table(ResultsFolder(tmp_path / "cells").read()).rows)
    emulated = emulated_endings([row])
    if not (shared := emulated.keys() & real.keys()):
        pytest.skip("this release has no emulated verdict, or this Python lacks a package")
    assert {key: real[key] for key in shared} == {key: emulated[key] for key in shared}
