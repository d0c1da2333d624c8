import pytest

from torch_repro._common.errors import UnavailableError
from torch_repro._runner.devices import refuse_absent_device
from torch_repro._script.repro import load_repro


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("torch.ones(1, device='mps')", "MPS"),
        ("here = torch.device('mps:0')\nprint(model(x.to(here)))", "MPS"),
        ("if __name__ == '__main__':\n    name = 'xpu'\n    y = x.to(device=name)", "XPU"),
    ],
)
def test_a_device_that_is_surely_used_is_named(script, code, name):
    with pytest.raises(UnavailableError, match=name):
        refuse_absent_device(load_repro(script(code)))


@pytest.mark.parametrize(
    "code",
    [
        "print(torch.device('mps'))",
        "x.to('mps' if torch.backends.mps.is_available() else 'cpu')",
        "y = x.to('mps') if has_mps else x",
        "here = 'mps'\nif not has_mps:\n    here = 'cpu'\nx.to(here)",
        "try:\n    x.to('mps')\nexcept RuntimeError:\n    pass",
        "with FakeTensorMode():\n    torch.ones(1, device='mps')",
        "def unused():\n    x.to('mps')",
        "settings = Settings(device='mps')",
    ],
)
def test_a_device_that_may_go_unused_is_left_to_the_run(script, code):
    assert refuse_absent_device(load_repro(script(code))) is None


def test_nothing_is_fetched_for_such_a_script(releases, cli, script):
    repro = script("import torch\ntorch.ones(1, device='mps')")
    done = cli("bisect", repro, code=3)
    assert "needs Apple's MPS" in done.stdout
    assert "no release to install" in cli("bisect", repro, "--dry-run").stdout
    assert not [path for path, _ in releases.requests if path.endswith(".whl")]


@pytest.mark.parametrize(
    "message",
    [
        "PyTorch is not linked with support for mps devices",
        "Cannot execute deviceSynchronize() without MPS backend.",
    ],
)
def test_a_run_that_meets_an_absent_device_cannot_run(index, cli, script, message):
    index.add("torch", "2.7.1", code=f"def op(): raise RuntimeError({message!r})")
    probe = cli.probe(script(), "--torch", "2.7.1", code=3)
    assert probe["verdict"] == "cannot_run"
    assert message in probe["detail"]
