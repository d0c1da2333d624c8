"""What PyTorch's own index leaves out: suffixes, hashes and sizes."""

import json
import sys
from pathlib import Path

import pytest
from packaging.version import Version
from pretend_cuda import cuda_build

from torch_repro._common.progress import Progress
from torch_repro._install.cache import Cache
from torch_repro._install.installer import Installer
from torch_repro._install.spec import Target
from torch_repro._runner.local import VenvBackend
from torch_repro._script.repro import Needs

OWN_TAG = f"py3-none-{Target.this_machine().platforms[0]}"


@pytest.fixture(autouse=True)
def _with_pytorchs_index(index, monkeypatch):
    monkeypatch.setenv("TORCH_REPRO_PYTORCH_INDEX", f"{index.root}/whl")


@pytest.mark.parametrize("has_hashes", [True, False])
def test_the_folder_names_the_variant_of_a_file_with_no_suffix(cli, index, script, has_hashes):
    index.has_hashes = has_hashes
    index.add("torch", "1.1.0", **cuda_build("9.0"))
    index.add_to_pytorch("cu100", "torch", "1.1.0", **cuda_build("10.0"))
    index.add_to_pytorch("cu92", "torch", "1.1.0", **cuda_build("9.2"))
    index.add("torchvision", "0.2.2", requires=["torch"])
    for cuda in ("10.0", "9.2", "9.0", "10.0"):
        probe = cli.probe(script("import torchvision"), "--torch=1.1", f"--cuda={cuda}", code=1)
        assert probe["cuda"] == cuda
    assert probe["cached"]


def test_a_file_is_not_of_a_variant_only_because_it_is_on_its_page(cli, index, script):
    index.add("torch", "1.1.0", **cuda_build("9.0"))
    index.add_to_pytorch("", "torch", "1.1.0", tag=OWN_TAG)
    index.add_to_pytorch("cu100", "torch", "1.1.0", **cuda_build("9.2"))
    assert cli.probe(script("pass"), "--torch=1.1", code=1)["cuda"] == "9.0"
    refused = cli.probe(script("pass"), "--torch=1.1", "--cuda=10.0", code=3)
    assert "in the cu100 folder is for CUDA 9.2" in refused["detail"]


def test_torchvision_with_no_suffix_goes_with_its_folders_torch(cli, index, script):
    index.add("torch", "2.9.0")
    index.add("torchvision", "0.24.0", requires=["torch==2.9.0"], code="home = 'default'")
    index.add_to_pytorch("cpu", "torch", "2.9.0+cpu")
    index.add_to_pytorch("cpu", "torchvision", "0.24.0", requires=["torch"], code="home = 'cpu'")
    user = script("import torch, torchvision\nprint(torch.__version__, torchvision.home)")
    assert cli.probe(user, "--torch=2.9", code=1)["stdout"] == "2.9.0+cpu cpu\n"


def test_a_copy_of_the_default_wheel_is_the_same_build(cli, index, script):
    for version in ("2.0.0", "2.1.0"):
        index.add("torch", version, code=f"def op(): assert {version == '2.0.0'}")
    index.add_to_pytorch("cpu", "torch", "2.0.0", code="def op(): assert True")
    done = cli("bisect", script(), "--device=cpu", "--json")
    assert json.loads(done.stdout)["windows"][0]["last_good"] == "2.0.0"
    assert "repeating" not in done.stderr


@pytest.mark.parametrize("has_hashes", [True, False])
@pytest.mark.parametrize("package", ["torch", "torchvision"])
def test_a_new_candidate_of_the_same_name_runs(cli, index, script, package, has_hashes):
    def upload(name, version, code):
        index.uploads = [u for u in index.uploads if not u.filename.startswith(f"{name}-")]
        index.add_to_pytorch("test/cpu", name, version, code=code)

    def probe(code):
        user = script("import torch, torchvision\nassert torch.works and torchvision.works")
        return cli.probe(user, "--torch=2.9", "--channel=test", code=code)

    index.has_hashes = has_hashes
    versions = {"torch": "2.9.0+cpu", "torchvision": "0.24.0+cpu"}
    for name, version in versions.items():
        upload(name, version, f"works = {int(name != package)}")
    assert [probe(code=0)["cached"] for _ in range(2)] == [False, True]
    upload(package, versions[package], "works = 1")
    assert probe(code=1)["verdict"] == "passed"
    index.stop()
    assert probe(code=1)["cached"]


def test_any_replaced_wheel_with_no_hash_is_noticed(cli, index, script):
    index.has_hashes = index.speaks_json = False
    index.add("torch", "2.0.0")
    index.add("ours", "1.0")
    cli.probe(script("import ours"), "--torch=2.0", "--with=ours", code=1)
    index.uploads.pop()
    index.add("ours", "1.0", code="raise ValueError('rebuilt')")
    assert "rebuilt" in cli.probe(script("import ours"), "--torch=2.0", "--with=ours")["detail"]


@pytest.mark.parametrize("has_ranges", [True, False])
def test_room_is_made_before_a_wheel_of_unlisted_size_comes(tmp_path, index, has_ranges):
    index.has_ranges = has_ranges
    for version in ("2.0.0", "2.1.0"):
        index.add("torch", version)
        index.add_to_pytorch("cpu", "torch", f"{version}+cpu", code="#" * 1_000_000)
    installer = Installer(Cache(tmp_path / "cache", cap=3_500_000), Progress())

    def install(version):
        spec = VenvBackend(installer).spec(Version(version), Needs(), None)
        with installer.unpacked(spec, Path(sys.executable)):
            return installer.unpacked_versions("torch", "wheel")

    assert install("2.0.0") == {"2.0.0+cpu"}
    assert install("2.1.0") == {"2.1.0+cpu"}
