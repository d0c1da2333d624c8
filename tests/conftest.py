import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
from environments import environment, own_python  # noqa: F401 - fixtures
from fake_site import site  # noqa: F401 - a fixture
from forked import run_forked
from hypothesis import settings
from own_engine import OwnEngine
from packaging.version import Version
from tiny import TinyIndex
from tiny_project import project  # noqa: F401 - a fixture

from torch_repro._common.errors import UnavailableError
from torch_repro._common.progress import Progress
from torch_repro._install.cache import Cache
from torch_repro._install.installer import Installer
from torch_repro._install.pins import Pins
from torch_repro._runner.docker import DockerBackend
from torch_repro._runner.engine import Engine, remove_claimed
from torch_repro._script.repro import Needs

settings.register_profile("quick", derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

# A shell starts background jobs with Ctrl-C ignored, and our commands would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

RELEASES = ["1.0.0", "1.1.0", "1.1.1", "1.2.0", "1.3.0", "1.3.1", "2.0.0"]
WINDOW = {"last_good": "1.1.1", "first_bad": "1.2.0", "last_bad": "1.3.0", "fixed_in": "1.3.1"}
BACKENDS = ["venv", pytest.param("docker", marks=pytest.mark.docker)]

# As recorded in triton-inference-server/server pull request 8070.
TWO_GPUS = """\
compute_cap, compute_mode, driver_version, name, index
7.0, Default, 570.86.15, NVIDIA TITAN V, 0
8.9, Default, 570.86.15, NVIDIA RTX 5880 Ada Generation, 1
"""
PRETEND_KERNEL = """
from . import version
class ones:
    def __init__(self, *_, **__): pass
    __add__ = sum = lambda self, *_: self
    item = lambda self: 4
class cuda:
    get_device_name = lambda _: "Pretend GPU"
"""


def ends(answer):
    return [{key: window[key] for key in WINDOW} for window in answer["windows"]]


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


@pytest.fixture(autouse=True)
def _own_settings(request, monkeypatch, tmp_path):
    """Keep the user's cache out of every test, and their indexes out of the offline ones."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCH_REPRO_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("TORCH_REPRO_CACHE_SIZE", raising=False)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # commands start twice as fast
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file:http")  # so no test clones from GitHub
    if request.node.get_closest_marker("real"):
        return
    for name in list(os.environ):
        if name.startswith(("PIP_", "UV_", "OMP_", "MKL_", "OPENBLAS_")) or name.upper().endswith(
            ("_PROXY", "FORCE_COLOR")
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setenv("GITHUB_API_URL", (tmp_path / "no-github").as_uri())
    monkeypatch.setenv("TORCH_REPRO_PYTORCH_INDEX", "")
    monkeypatch.setenv("PIP_INDEX_URL", (tmp_path / "no-index").as_uri())
    if not request.node.get_closest_marker("docker"):
        monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
        monkeypatch.setenv("TORCH_REPRO_CONDA_CHANNEL", (tmp_path / "no-channel").as_uri())
        monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-engine")


@pytest.fixture(scope="session")
def own_engine():
    """Where a base image is named, as in CI, the Docker tests must run and are never skipped."""
    if not (name := os.environ.get("TORCH_REPRO_TEST_BASE_IMAGE")):
        try:
            Engine(seconds=5)
        except UnavailableError as error:
            pytest.skip(str(error))
        pytest.skip("Docker tests need TORCH_REPRO_TEST_BASE_IMAGE; see docs/contributing.md.")
    assert Engine().inspect(name), f"the engine has no {name}"
    with closing(OwnEngine(name)) as engine:
        yield engine


@pytest.fixture(scope="session")
def docker_cache(own_engine, tmp_path_factory):
    """A cache that holds one image in use, so that others reuse its Python and its layers."""
    index, location = TinyIndex(), tmp_path_factory.mktemp("docker-cache")
    index.add("torch", "1.2.1")
    cache = Cache(location, 10**10, remove_claimed)
    installer = Installer(cache, Progress(), index.url)
    backend = DockerBackend(installer, Engine(), own_engine.base_image)
    backend.pins = Pins()
    spec = backend.spec(Version("1.2.1"), Needs(), None)
    python = installer.resolver.resolve(spec).python
    with installer.toolchains.python(python, spec.target), backend.open(spec) as opened:
        yield SimpleNamespace(location=location, environment=opened)
    cache.trim(0)
    index.stop()


@pytest.fixture
def engine(own_engine, docker_cache, cli, script, monkeypatch):
    monkeypatch.setenv("TORCH_REPRO_BASE_IMAGE", own_engine.base_image)
    monkeypatch.setenv("TORCH_REPRO_CACHE", str(docker_cache.location))
    monkeypatch.setenv("TORCH_REPRO_PINS", str(script("", "pins.toml")))
    before = own_engine.images()
    yield own_engine
    assert not own_engine.containers(all=True)
    cli("cache", "prune", "--outcomes")
    assert own_engine.images() == before


@pytest.fixture
def backend(request):
    """The flags for one of BACKENDS."""
    if request.param == "docker":
        request.getfixturevalue("engine")
    return ["--backend", request.param]


@pytest.fixture
def index(monkeypatch):
    """An empty index, which is the user's default one."""
    index = TinyIndex()
    monkeypatch.setenv("PIP_INDEX_URL", index.url)
    yield index
    index.stop()


@pytest.fixture
def releases(index):
    """torch.op() came in 1.1.0, and is broken in 1.2.0 and 1.3.0."""
    for month, version in enumerate(RELEASES, 1):
        body = "raise RuntimeError('op is broken')" if version in ("1.2.0", "1.3.0") else "pass"
        code = "" if version == "1.0.0" else f"def op(): {body}"
        index.add("torch", version, f"2020-{month:02}-01", code=code)
    return index


@pytest.fixture
def script(tmp_path):
    def write(text="import torch\ntorch.op()\n", name="bug.py"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    return write


@pytest.fixture
def ada(script, monkeypatch):
    """Have nvidia-smi replay its output, with the second of its GPUs visible."""
    smi = script(f"#!/bin/sh\ncat <<END\n{TWO_GPUS}END\n", "bin/nvidia-smi")
    smi.chmod(0o755)
    monkeypatch.setenv("PATH", f"{smi.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")


class Command:
    """torch-repro, in a process of its own."""

    def __init__(self):
        self.started = []

    def start(self, *arguments):
        command = [sys.executable, "-m", "torch_repro", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.started.append(subprocess.Popen(command, text=True, **pipes))
        return self.started[-1]

    def __call__(self, *arguments, code=0):
        done = run_forked(arguments)
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == code, done.stdout + done.stderr
        return done

    def json(self, *arguments, code=0):
        return json.loads(self(*arguments, "--json", "--device", "cpu", code=code).stdout)

    def probe(self, *arguments, code=0):
        (probe,) = self.json("run", *arguments, code=code)["probes"]
        return probe


@pytest.fixture
def cli():
    yield (command := Command())
    for process in command.started:  # a failed test may leave one waiting
        process.terminate()
        process.wait()
