"""A command that finds everything stored must start quickly."""

import re
import subprocess
import sys

import pytest

HEAVY = {
    "anybadge",
    "bs4",
    "docker",
    "doctest",
    "jinja2",
    "libcst",
    "markdown_it",
    "matplotlib",
    "mpmath",
    "pypi_simple",
    "rattler",
    "rich.live",
    "tomlkit",
    "uv",
}
"""requests is not among them, since a bisect always asks the index for new releases."""


def imported(*arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *map(str, arguments)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return set(re.findall(r"(?m)^import time:.*\| +(\S+)$", done.stderr))


@pytest.mark.parametrize("variant", ["", "+cpu"])
def test_a_repeated_bisect_imports_no_heavy_package(cli, releases, script, monkeypatch, variant):
    if variant:
        monkeypatch.setenv("TORCH_REPRO_PYTORCH_INDEX", f"{releases.root}/whl")
        for version, code in (("1.3.0", "assert 0"), ("1.3.1", "pass")):
            releases.add("torch", version + variant, folder="whl/cpu", code=f"def op(): {code}")
    command = ("bisect", script(), "--from=1.3", "--to=1.3", "--device=cpu")
    cli(*command)
    modules = imported("-m", "torch_repro", *command)
    assert "msgspec" in modules
    assert modules & HEAVY == set()


def test_the_help_imports_no_heavy_package():
    assert not imported("-m", "torch_repro", "--help") & {*HEAVY, "requests", "charset_normalizer"}


def test_finding_the_default_index_imports_no_heavy_package(monkeypatch):
    monkeypatch.delenv("PIP_INDEX_URL")
    program = "from torch_repro._install.sources import read_sources; read_sources()"
    assert not imported("-c", program) & HEAVY
