"""On a real GPU, with the CUDA build of torch that this Python has. See docs/gpus.md."""

import sys
import textwrap
from contextlib import contextmanager
from dataclasses import replace

import pytest
from packaging.version import Version

import torch_repro
from harness.backends.local import ExistingBackend, local_gpu
from harness.core.repro import Needs
from harness.results.folder import shipped_results
from harness.results.table import make_table
from harness.session import Session

pytestmark = pytest.mark.gpu

OLD, NEW = "1.0.0", "2.0.0"
OUT_OF_RANGE = 'torch.ones(2, device="cuda")[torch.tensor([5], device="cuda")]'


class TwoReleases(ExistingBackend):
    """One torch under two names. A script tells them apart by `is_new`."""

    @contextmanager
    def open(self, spec):
        with super().open(spec) as environment:
            variables = {**environment.variables, "RELEASE": str(spec.torch)}
            yield replace(environment, variables=variables)


@pytest.fixture(autouse=True)
def backend(monkeypatch, tmp_path):
    backend = TwoReleases(sys.executable, local_gpu())
    assert backend.gpu, "nvidia-smi shows no GPU"
    monkeypatch.setenv("TORCH_REPRO_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(Session, "_choose_backend", lambda *_: backend)
    monkeypatch.setattr(Session, "releases", [Version(OLD), Version(NEW)])
    monkeypatch.setattr(Session, "stored", lambda *_: [])
    monkeypatch.setattr(Session, "_thin_levels", lambda *_: [])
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
    assert torch_repro.run(script("torch.cuda._sleep(10**12)"), NEW, timeout=20).verdict == (
        "cannot_run"
    )
    assert torch_repro.run(script('torch.ones(1, device="cuda")'), NEW).verdict == "passed"


def test_inductor_compiles_a_kernel(script):
    code = 'print(torch.compile(lambda x: x.sin() * 2)(torch.zeros(8, device="cuda")).sum().item())'
    probe = torch_repro.run(script(code), NEW)
    assert (probe.verdict, probe.stdout.strip()) == ("passed", "0.0"), probe.detail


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
    operator = torch_repro.compare(script(code), OLD, NEW).operator
    assert (operator.name, operator.line) == ("aten.mm.default", 7)


def test_explain_names_an_operator_of_the_backward_pass(script):
    code = """
        torch.use_deterministic_algorithms(is_new)
        images = torch.ones(1, 1, 4, 4, device="cuda", requires_grad=True)
        torch.nn.functional.adaptive_max_pool2d(images, 3).sum().backward()
    """
    operator = torch_repro.explain(script(code), OLD, NEW).operator
    assert (operator.name, operator.line) == ("aten.adaptive_max_pool2d_backward.default", 7)


def test_a_random_operator_is_not_blamed_for_an_earlier_draw(script):
    code = """
        drawn = [torch.rand(size, device="cuda") for size in ([4, 5, 6] if is_new else [4, 6])]
        assert sum(tensor.numel() for tensor in drawn) == 10
    """
    assert torch_repro.explain(script(code), OLD, NEW).operator is None


def test_reduce_forks_confined_candidates_that_use_the_gpu(script):
    code = f"""
        layer = torch.nn.Linear(4, 4).cuda()
        print(layer(torch.ones(4, device="cuda")))
        {OUT_OF_RANGE}
    """
    reduced = torch_repro.reduce(script(code), NEW, budget=60)
    assert "Linear" not in reduced.script
    assert "cuda" in reduced.script


def test_the_published_emulated_verdicts_hold_on_a_real_gpu(backend, tmp_path):
    with backend.open(backend.spec(Version(NEW), Needs(), None)) as environment:
        release = Version(Version(environment.smoke_test()["torch"]).base_version)
    emulated, real = {}, {}
    for row in make_table(shipped_results().read()).rows:
        lanes = [lane for lane in row.lanes.values() if lane.cells]
        cells = [own for lane in lanes for own in lane.cells if own.cell.device == "emulated-cuda"]
        verdict = next((own.verdict for own in cells if own.cell.release == release), None)
        if verdict in ("reproduced", "passed") and "torchvision" not in row.script:
            (path := tmp_path / f"{row.name}.py").write_text(row.script)
            emulated[row.name], real[row.name] = verdict, torch_repro.run(path, NEW).verdict
    if not emulated:
        pytest.skip(f"the table has no emulated verdict for torch {release}")
    assert real == emulated
