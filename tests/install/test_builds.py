"""Releases are compared on one kind of build, whatever PyTorch's own index does meanwhile."""

import json
from pathlib import Path

import pytest
from conftest import ends
from pretend_cuda import cuda_build

import torch_repro
from torch_repro._results.folder import ResultsFolder

pytestmark = pytest.mark.slow

VERSIONS = ["2.1.0", "2.2.0", "2.3.0", "2.4.0"]
NEEDS_NO_CUDA = "import torch\nassert not torch.version.cuda"
LINKS_TO_CUDA = (
    "import torch\nif not torch.version.cuda: raise OSError("
    "'libtorch_cuda.so: cannot open shared object file: No such file or directory')"
)


def torch_parts(version, cuda):
    code = f"from . import version\ndef op(): assert {version!r} < '2.3', 'op is broken'"
    return {"code": code, "files": {"torch/version.py": f"cuda = {cuda!r}"}}


@pytest.fixture
def both(index, monkeypatch):
    """Each release has a CUDA build and a +cpu one. torch.op() breaks in 2.3.0 on both."""
    monkeypatch.setenv("TORCH_REPRO_PYTORCH_INDEX", f"{index.root}/whl")
    for month, version in enumerate(VERSIONS, 1):
        index.add("torch", version, f"2024-{month:02}-01", **torch_parts(version, "12.1"))
        index.add_to_pytorch("cpu", "torch", f"{version}+cpu", **torch_parts(version, None))
    return index


def withdraw(index, *versions):
    index.uploads = [u for u in index.uploads if u.filename.split("-")[1] not in versions]


def builds(answer):
    return {probe["torch"]: probe["cuda"] for probe in answer["probes"]}


def test_one_failed_request_is_no_outage(cli, both, script):
    both.faults["/whl/cpu/torch/"] = [503]
    assert cli.probe(script(), "--torch=2.3")["setup"]["torch"] == "2.3.0+cpu"


def test_a_refusal_is_named_and_ends_with_the_recovery(cli, both, script):
    both.faults["/whl/cpu/torch/"] = [403]
    assert "larger builds" in cli("run", script(), "--torch=2.3", "--device=cpu").stderr
    assert cli.probe(script(), "--torch=2.3")["setup"]["torch"] == "2.3.0+cpu"


@pytest.mark.parametrize("status", [503, 403])
def test_an_outage_beside_stored_outcomes_makes_no_window(cli, both, script, status):
    bug = script(NEEDS_NO_CUDA)
    cli.json("bisect", bug, "--to=2.2", code=1)
    both.faults["/whl/"] = [status] * 99
    answer = cli.json("bisect", bug)
    assert [(w["last_good"], w["first_bad"]) for w in answer["windows"]] == [(None, "2.1.0")]
    assert set(builds(answer).values()) == {"12.1"}
    assert any("depends on the build" in note for note in answer["notes"])


def test_a_true_boundary_costs_one_more_run_and_then_none(cli, both, script):
    cli.json("bisect", script(), "--to=2.2", "--exhaustive", code=1)
    both.faults["/whl/"] = [503] * 99
    answer = cli.json("bisect", script())
    assert (ends(answer)[0]["last_good"], ends(answer)[0]["first_bad"]) == ("2.2.0", "2.3.0")
    assert builds(answer) == {"2.1.0": None, "2.2.0": "12.1", "2.3.0": "12.1", "2.4.0": "12.1"}
    both.stop()
    again = cli.json("bisect", script())
    assert (ends(again), builds(again)) == (ends(answer), builds(answer))


def test_a_side_that_cannot_be_repeated_gives_no_boundary(cli, both, script):
    withdraw(both, "2.3.0+cpu", "2.4.0+cpu")
    both.faults["torch-2.2.0-py3"] = [503] * 99
    answer = cli.json("bisect", script(NEEDS_NO_CUDA), "--from=2.2")
    assert (answer["windows"][0]["last_good"], answer["complete"]) == (None, False)


def test_releases_with_no_kind_in_common_are_not_compared(cli, index, script):
    index.add("torch", "2.2.0+cpu", **torch_parts("2.2.0", None))
    index.add("torch", "2.3.0", **torch_parts("2.3.0", "12.1"))
    (window,) = cli.json("bisect", script(NEEDS_NO_CUDA))["windows"]
    assert "cannot be compared" in window["no_last_good_because"]
    assert "cannot be compared" in cli("compare", script("pass"), "2.2", "2.3", code=3).stderr


def test_a_cell_of_another_kind_makes_no_boundary(cli, both, script, monkeypatch, tmp_path):
    bug = script(NEEDS_NO_CUDA)
    with monkeypatch.context() as default_only:
        default_only.setenv("TORCH_REPRO_PYTORCH_INDEX", "")
        default_only.setenv("TORCH_REPRO_CACHE", str(tmp_path / "another cache"))
        cli("matrix", bug, "--from=2.3", "--device=cpu")
    assert cli.json("bisect", bug, "--results=results")["windows"][0]["last_good"] is None


def test_another_build_does_not_put_the_blame_on_numpy(cli, both, script):
    both.add("numpy", "1.0", "2023-01-01")
    both.add("numpy", "2.0", "2024-03-20")
    bug = script("import torch\nif not torch.version.cuda: torch.op()")
    cli.probe(bug, "--torch=2.2", code=1)
    cli.probe(bug, "--torch=2.3")
    both.faults["/whl/"] = [403] * 99

    def cause():
        answer = cli.json("bisect", bug, "--from=2.2", "--to=2.3")
        return answer["windows"][0]["boundaries"][0]["blame"]["cause"]

    assert cause() == "unseparated"
    both.faults.clear()
    assert cause() == "package"


@pytest.mark.usefixtures("ada")
@pytest.mark.parametrize(
    ("check", "cause"),
    [("version.cuda == '11.8'", "other"), ("works", "package"), ("works", "unseparated")],
)
def test_on_a_gpu_the_cuda_version_is_swapped(cli, index, script, monkeypatch, check, cause):
    def build(cuda, works):
        parts = cuda_build(cuda)
        return parts | {"code": f"{parts['code']}\nworks = {works}"}

    monkeypatch.setenv("TORCH_REPRO_PYTORCH_INDEX", f"{index.root}/whl")
    index.add("torch", "2.0.1", **build("11.8", works=True))
    index.add("torch", "2.1.0", **build("12.1", works=False))
    index.add_to_pytorch("cu118", "torch", "2.1.0+cu118", **build("11.8", works=False))
    index.faults["/whl/"] = [503] * 3 * (cause == "unseparated")
    done = cli("bisect", script(f"import torch\nassert torch.{check}"), "--backend=venv", "--json")
    answer = json.loads(done.stdout)
    assert answer["windows"][0]["boundaries"][0]["blame"]["cause"] == cause
    assert ("the change in CUDA" in answer["summary"]) is (cause == "other")


@pytest.fixture
def mixed(both):
    """The +cpu builds end before 2.3.0."""
    withdraw(both, "2.3.0+cpu", "2.4.0+cpu")
    return both


@pytest.mark.usefixtures("mixed")
class TestEveryCommandThatCompares:
    PRINTS_BUILD = "import torch\nprint('CUDA' if torch.version.cuda else 'CPU')"

    def test_track(self, cli, script):
        answer = cli.json("bisect", script(self.PRINTS_BUILD), "--track=output", code=1)
        assert answer["changes"] == []

    def test_compare(self, cli, script):
        done = cli.start("compare", script(self.PRINTS_BUILD), "2.2", "2.3", "--json")
        assert json.loads(done.communicate()[0])["output"]["verdict"] == "same"

    def test_explain(self, cli, script):
        done = cli("explain", script(NEEDS_NO_CUDA), "--good=2.2", "--bad=2.3", code=3)
        assert "does not pass on --good 2.2.0" in done.stderr

    def test_reduce(self, cli, script):
        flags = ("--good=2.2", "--bad=2.3", "--out=small.py", "--yes")
        done = cli("reduce", script(NEEDS_NO_CUDA), *flags, code=3)
        assert "does not pass on --good 2.2.0" in done.stderr

    def test_cross(self, cli, script):
        save = script("import torch\nopen('f', 'w').write(str(torch.version.cuda))", "save.py")
        load = script("import torch\nassert open('f').read() == str(torch.version.cuda)", "load.py")
        assert "all of them" in cli("cross", save, load, "--releases=2.2,2.3").stdout

    def test_support(self, cli, script):
        script("import torch\nassert torch.version.cuda", "app/main.py")
        Path("app/requirements.txt").write_text("torch>=2.1\n")
        flags = ("--project=app", "--exhaustive", "--device=cpu", "--json")
        done = cli("support", *flags, "--", "python", "main.py")
        assert json.loads(done.stdout)["supported"] == VERSIONS


def table_of(folder="results"):
    (row,) = torch_repro.read_results(folder)
    cells = ResultsFolder(Path(folder)).read().repros["bug"].cells
    return [window.last_good for window in row.windows], [cell.cuda for cell in cells]


@pytest.mark.usefixtures("mixed")
@pytest.mark.parametrize(
    ("code", "last_good", "oldest"),
    [(NEEDS_NO_CUDA, None, "12.1"), ("import torch\ntorch.op()", "2.2.0", None)],
)
def test_a_matrix_repeats_a_cell_where_result_and_build_change(
    cli, script, code, last_good, oldest
):
    cli.json("matrix", script(code))
    assert table_of() == ([last_good], [oldest, "12.1", "12.1", "12.1"])
    assert cli.json("matrix", script(code))["written"] == 0


def test_shards_of_two_kinds_make_no_boundary(cli, both, script):
    bug = script(NEEDS_NO_CUDA)
    cli.json("matrix", bug, "--to=2.2")
    both.faults["/whl/"] = [403] * 99
    cli.json("matrix", bug, "--from=2.3", "--results=shard")
    assert "broken" not in cli("merge", "shard").stdout
    assert table_of() == ([None], [None, None, "12.1", "12.1"])
    assert json.loads(cli("plan", bug, "--json").stdout)["cpu"] == ["1/1"]
    both.faults.clear()
    cli.json("matrix", bug)
    assert table_of() == ([None], ["12.1"] * 4)


def test_new_cells_are_of_the_kind_that_the_table_has(cli, both, script):
    both.faults["/whl/"] = [403]
    cli.json("matrix", script("pass"), "--to=2.1")
    cli.json("matrix", script("pass"))
    assert table_of() == ([], ["12.1"] * 4)


def add_torchaudio(index, has_cpu_build=True):
    parts = {"requires": ["torch==2.3.0"]}
    index.add("torchaudio", "2.3.0", "2024-03-01", code=LINKS_TO_CUDA, **parts)
    if has_cpu_build:
        index.add_to_pytorch("cpu", "torchaudio", "2.3.0+cpu", **parts)


@pytest.mark.parametrize("asked", ["torchaudio", "speech"])
@pytest.mark.parametrize("version", ["2.3.0+cpu", "2.3.0"])
def test_torchaudio_is_of_torchs_variant(cli, both, script, asked, version):
    add_torchaudio(both, has_cpu_build="+" in version)
    both.add("speech", "1.0", requires=["torchaudio"])
    user = script("import torch, torchaudio\nprint(torch.__version__, torchaudio.__version__)")
    probe = cli.probe(user, "--torch=2.3", f"--with={asked}", code=1)
    assert probe["stdout"].split() == [version, version]
    assert sum(name.startswith("torch-") for name in both.downloads()) == 1


def test_a_stored_choice_of_the_wrong_torchaudio_is_made_again(cli, both, script, tmp_path):
    add_torchaudio(both)
    cli.probe(script("import torchaudio"), "--torch=2.3", "--with=torchaudio", code=1)
    (record,) = tmp_path.glob("cache/*/records/resolutions/*.json")
    record.write_text(record.read_text().replace("torchaudio-2.3.0+cpu", "torchaudio-2.3.0"))
    cli.probe(script("import torchaudio"), "--torch=2.3", "--with=torchaudio", code=1)
    assert "torchaudio-2.3.0+cpu" in record.read_text()


def test_a_package_that_links_to_cuda_gets_the_default_build(cli, both, script):
    both.add("kernels", "1.0", code=LINKS_TO_CUDA)
    answer = cli.json("bisect", script("import kernels, torch\ntorch.op()"), "--with=kernels")
    assert (ends(answer)[0]["last_good"], ends(answer)[0]["first_bad"]) == ("2.2.0", "2.3.0")
    assert set(builds(answer).values()) == {"12.1"}


def test_with_no_cuda_build_the_advice_names_the_library(cli, index, script):
    index.add("torch", "2.2.0+cpu", **torch_parts("2.2.0", None))
    index.add("kernels", "1.0", code=LINKS_TO_CUDA)
    done = cli("run", script("import kernels"), "--torch=2.2", "--with=kernels", code=3)
    assert "needs a CUDA library" in done.stdout
