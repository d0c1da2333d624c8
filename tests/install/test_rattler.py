"""py-rattler is no dependency: it is fetched when a conda package is first needed."""

import pytest
from tiny import conda_channel, wheel

from torch_repro._common.errors import TransientError
from torch_repro._common.progress import Progress
from torch_repro._install import toolchains
from torch_repro._install.installer import Installer
from torch_repro._runner.session import open_cache

REPORTS_A_DOWNLOAD = "import os\nprint(7, flush=True)\nos._exit(0)"


@pytest.fixture(autouse=True)
def _without_rattler(monkeypatch):
    monkeypatch.setattr(toolchains, "_is_installed", lambda _: False)


def install_tool(prefix):
    progress = Progress()
    Installer(open_cache(), progress).toolchains.install_conda(["tool"], prefix)
    return progress.downloaded_bytes


def test_a_known_version_is_fetched_once_by_the_users_settings(index, tmp_path, monkeypatch):
    (folder := tmp_path / "wheels").mkdir()
    monkeypatch.setenv("PIP_FIND_LINKS", str(folder))
    for version, code in (("0.30.1", REPORTS_A_DOWNLOAD), ("99.0", "raise SystemExit('too new')")):
        name, content = wheel("py_rattler", version, files={"rattler/__init__.py": code})
        (folder / name).write_bytes(content)
    assert install_tool(tmp_path / "first") == 7
    for file in folder.iterdir():
        file.unlink()
    assert install_tool(tmp_path / "second") == 7
    assert [entry.name.partition("-")[0] for entry in open_cache().entries()] == ["rattler"]


def test_an_index_without_it_gives_a_next_step(index):
    python = Installer(open_cache(), Progress()).toolchains.python(39)
    with pytest.raises(TransientError, match="need py-rattler, which could not") as error, python:
        pass
    assert "install 'py-rattler~=" in error.value.next_step
    assert not open_cache().entries()


@pytest.mark.real
def test_the_real_one_installs_a_package(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_REPRO_CONDA_CHANNEL", conda_channel(tmp_path / "channel"))
    install_tool(tmp_path / "prefix")
    assert (tmp_path / "prefix/bin/tool").read_text() == "text"
    assert list(open_cache().root.glob("entries/rattler-*/files/rattler"))
