"""`explain` proves changes to what is no function, and to code in other processes."""

import pytest
from tiny_kernels import TINY_TORCH, compiled

import torch_repro

SAVE = "import torch.io\ntorch.io.save()\n"
SPAWNS = """\
import multiprocessing, os, torch
def work(rank):
    {}
if __name__ == "__main__":
    children = []
    for rank in range(2):
        os.environ["RANK"] = str(rank)
        children.append(multiprocessing.get_context({!r}).Process(target=work, args=[rank]))
        children[-1].start()
    for child in children:
        child.join()
    assert not any(child.exitcode for child in children)
"""


@pytest.fixture
def explain(index, script):
    def run(source=SAVE, **files):
        add_releases(index, files)
        return torch_repro.explain(script(source), "2.0.0", "2.1.0", device="cpu")

    return run


def add_releases(index, files):
    """In the files, `<good|bad>` is what the two releases have."""
    for version, side in (("2.0.0", 0), ("2.1.0", 1)):
        texts = {f"torch/{name}.py": on_side(side, text) for name, text in files.items()}
        index.add("torch", version, files=texts)


def on_side(side, text):
    first, *rest = text.split("<")
    return first + "".join(p.split(">")[0].split("|")[side] + p.split(">")[1] for p in rest)


def cure(found):
    return [str(function) for function in found.functions if function.result.weight > 0]


IN_ONE_FILE = [
    ("LIMIT", "LIMIT = <2|0>\nUNUSED = <1|2>\ndef save(): assert LIMIT"),
    ("BASE", "BASE = <1|0>\nLIMIT = 2 * BASE\ndef save(): assert LIMIT"),
    ("_limit", "def _limit(): return <1|0>\nLIMIT = _limit()\ndef save(): assert LIMIT"),
    ("TYPES", "TYPES = {int}\n<TYPES.add(set)|>\ndef save(): assert set in TYPES"),
    ("File.mode", "class File:\n  mode = <1|0>\ndef save(): assert File().mode"),
    (
        "File.mode",
        "class File:\n  <mode = 1|@property\n  def mode(self): pass>\n"
        "def save(): assert File().mode",
    ),
    ("File", "class File(<dict|list>):\n  pass\ndef save(): File().keys()"),
    (
        "os.environ = ...",
        "import os\nos.environ['MODE'] = <'1'|''>\ndef save(): assert os.getenv('MODE')",
    ),
]


@pytest.mark.slow
def test_a_definition_in_the_file_that_reads_it(index, script):
    """The cases share two releases, since installing those takes much of the time."""
    add_releases(index, {f"io{n}": text for n, (_, text) in enumerate(IN_ONE_FILE)})
    for n, (name, _) in enumerate(IN_ONE_FILE):
        path = script(SAVE.replace("io", f"io{n}"))
        found = torch_repro.explain(path, "2.0.0", "2.1.0", device="cpu")
        assert cure(found) == [f"{name} in torch/io{n}.py"]
        assert [function.name for function in found.functions if "UNUSED" in function.name] == []


def test_a_constant_is_followed_to_the_file_that_defines_it(explain):
    io = "from torch.limits import LIMIT\ndef save(): assert LIMIT"
    assert cure(explain(io=io, limits="LIMIT = <2|0>")) == ["LIMIT in torch/limits.py"]


def test_a_registration_in_a_file_that_only_runs_on_import(explain):
    io = "_ALL = []\ndef allow(kind): _ALL.append(kind)\ndef save(): assert set in _ALL\n"
    kinds = "from torch.io import allow\nallow(int)\n<allow(set)|>\nallow(str)"
    found = explain(io=io + "import torch.kinds", kinds=kinds)
    assert cure(found) == ["allow(...) in torch/kinds.py"]
    assert "\n-allow(set)\n" in found.functions[0].diff


@pytest.mark.slow
def test_a_name_that_is_no_longer_imported(explain):
    found = explain("from torch.io import Path", io="from pathlib import PurePath<, Path|>")
    assert cure(found) == ["Path in torch/io.py"]


def test_definitions_in_two_files_cure_together(explain):
    io = "import torch.disk\ndef save(): torch.disk.write(1<|, 0>)"
    found = explain(io=io, disk="def write(a<|, b>): a / <1|b>")
    assert "to write in torch/disk.py, and save in torch/io.py, together:" in found.summary


@pytest.mark.slow
def test_a_function_that_moved_to_another_file(explain):
    io = "<def write(): pass|from torch.disk import write>\ndef save(): write()"
    found = explain(io=io, disk="<|def write(): 1 / 0>")
    assert cure(found) == ["write in torch/disk.py"]


def test_the_version_is_never_the_cause(explain):
    found = explain("import torch.version\nassert torch.version.cuda", version="cuda = <1|0>")
    assert (found.functions, found.cannot_tell) == ([], True)


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.slow
def test_a_constant_that_only_a_child_reads(explain, method):
    source = SPAWNS.format("import torch.io; rank and torch.io.save()", method)
    found = explain(source, io="LIMIT = <2|0>\ndef save(): assert LIMIT")
    assert cure(found) == ["LIMIT in torch/io.py"]


@pytest.mark.slow
def test_an_operator_is_named_with_its_rank(index, script):
    for version, shift in (("2.0.0", 0), ("2.1.0", 5)):
        kernel = f"kernels['neg'] = lambda values: [{shift} * values[0] - values[0]]"
        index.add("torch", version, **compiled(kernel, TINY_TORCH))
    work = "assert torch.neg(torch.Tensor([rank])).tolist() == [-rank]"
    found = torch_repro.explain(
        script(SPAWNS.format(work, "spawn")), "2.0.0", "2.1.0", device="cpu"
    )
    assert str(found.operator) == "aten.neg.default, at line 3 of bug.py on rank 1"
    assert found.operator.cures
