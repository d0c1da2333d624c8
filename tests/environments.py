"""An environment from each back end, and an interpreter that the tool did not make."""

import subprocess
import sys
import zipfile

import pytest
from packaging.version import Version
from tiny import TinyIndex
from tiny_wheel import wheel

from torch_repro._common.progress import Progress
from torch_repro._install.cache import Cache
from torch_repro._install.installer import Installer
from torch_repro._runner.local import ExistingBackend, VenvBackend
from torch_repro._script.repro import Needs


@pytest.fixture(scope="module")
def own_python(tmp_path_factory):
    """An environment that the tool did not make."""
    folder = tmp_path_factory.mktemp("own")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    (folder / "torch.whl").write_bytes(wheel("torch", "1.2.0+local")[1])
    zipfile.ZipFile(folder / "torch.whl").extractall(next(folder.glob("venv/lib/*/site-packages")))
    return folder / "venv/bin/python"


@pytest.fixture(
    scope="module", params=["venv", "existing", pytest.param("docker", marks=pytest.mark.docker)]
)
def environment(request, tmp_path_factory):
    if request.param == "existing":
        backend = ExistingBackend(str(request.getfixturevalue("own_python")))
        with backend.open(backend.spec(Version("1.2.0"), Needs(), None)) as environment:
            yield environment
        return
    if request.param == "docker":
        yield request.getfixturevalue("docker_cache").environment
        return
    index = TinyIndex()
    index.add("torch", "1.2.0")
    installer = Installer(Cache(tmp_path_factory.mktemp("cache"), 10**10), Progress(), index.url)
    backend = VenvBackend(installer)
    with backend.open(backend.spec(Version("1.2.0"), Needs(), None)) as environment:
        yield environment
    index.stop()
