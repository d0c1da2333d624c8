"""apex comes from its source, in both back ends. Like the real one, this one cannot be built."""

import subprocess

import pytest
from conftest import BACKENDS

USER = "from apex import amp\nprint(amp)"


@pytest.fixture
def checkout(releases, script):
    releases.add("apex", "0.9", code="raise ImportError('the unrelated package')")
    releases.add("packaging", "20.0")
    script("raise SystemExit('nvcc was not found')", "source/setup.py")
    return script("import packaging, torch\namp = 'ours'", "source/apex/__init__.py").parent.parent


@pytest.mark.parametrize("backend", BACKENDS, indirect=True)
def test_apex_comes_from_its_commit(cli, backend, checkout, script, monkeypatch):
    git = ["git", "-C", checkout, "-c", "user.name=t", "-c", "user.email=t@example.test"]
    for step in (["init"], ["add", "."], ["commit", "-m", "amp"]):
        subprocess.run([*git, *step], check=True, capture_output=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    pins = (
        f'[extras.apex]\ngit = "{checkout.as_uri()}"\ncommit = "{commit}"\nrequires = ["packaging"]'
    )
    monkeypatch.setenv("TORCH_REPRO_PINS", str(script(pins, "pins.toml")))
    assert cli.probe(script(USER), "--torch", "1.2", *backend, code=1)["stdout"] == "ours\n"


def test_a_local_checkout_and_a_torch_that_is_too_old(cli, checkout, script, monkeypatch):
    monkeypatch.setenv("TORCH_REPRO_APEX_SOURCE", str(checkout))
    assert cli.probe(script(USER), "--torch", "2.0", code=1)["stdout"] == "ours\n"
    script("amp = 'edited'", "source/apex/__init__.py")
    assert cli.probe(script(USER), "--torch", "2.0", code=1)["stdout"] == "edited\n"
    too_old = cli.probe(script(USER), "--torch", "1.3.1", code=3)
    assert too_old["detail"] == "apex needs torch 1.10 or newer."

    monkeypatch.setenv("TORCH_REPRO_APEX_SOURCE", str(checkout / "apex"))
    assert "has no apex/__init__.py" in cli("run", script(USER), "--torch=2.0", code=2).stderr
