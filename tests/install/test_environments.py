"""Which packages and which Python a release gets."""

import sys
from itertools import pairwise

import pytest
from packaging import tags
from packaging.version import Version

from torch_repro._common.errors import UnavailableError
from torch_repro._common.progress import Progress
from torch_repro._install.installer import Installer
from torch_repro._install.resolver import find_candidates
from torch_repro._install.spec import EnvSpec, File, Target
from torch_repro._runner.session import open_cache
from torch_repro._script.repro import Needs

LINUX = Target("linux", ("manylinux_2_17_x86_64", "manylinux1_x86_64"))


def first_build(release, **needs):
    index = Installer(open_cache(), Progress()).index
    return next(find_candidates(index, EnvSpec(Version(release), Needs(**needs), LINUX)))


def test_dependencies_are_those_of_the_releases_day(cli, releases, script):
    for name in ("numpy", "loose", "pinned"):
        releases.add(name, "1.0", "2020-04-20")
        releases.add(name, "2.0", "2020-06-01")
    show = script(
        "import loose, numpy, pinned\nprint(*(m.__version__ for m in (numpy, loose, pinned)))"
    )
    probe = cli.probe(show, "--torch", "1.2", "--with", "loose", "--with", "pinned==2.0", code=1)
    assert probe["stdout"] == "1.0 1.0 2.0\n"


def test_an_index_without_dates_still_gives_a_working_numpy(cli, releases, script):
    releases.speaks_json = False
    releases.add("numpy", "1.26.0")
    releases.add("numpy", "2.0.0")
    assert cli.probe(script(), "--torch", "1.2")["setup"]["numpy"] == "1.26.0"


def test_a_requirement_that_cannot_be_met_is_no_verdict(cli, releases, script):
    releases.add("old", "1.0")
    probe = cli.probe(script(), "--torch", "1.2", "--with", "old>2", code=3)
    assert probe["verdict"] == "cannot_run"
    assert "old>2" in probe["detail"]


def test_a_packages_commands_use_the_environments_python(cli, index, script):
    index.add(
        "torch", "1.0.0", code="def main(): print(__version__)", scripts="torchrun=torch:main"
    )
    probe = cli.probe(script("import os; os.system('torchrun')"), "--torch", "1.0", code=1)
    assert probe["stdout"] == "1.0.0\n"


@pytest.fixture
def torchvisions(releases):
    releases.add("torchvision", "0.1.0", "2020-01-20", requires=["torch"], yanked=True)
    releases.add("torchvision", "0.3.0", "2020-04-01", requires=["torch==1.2.0+cu1"], yanked=True)
    releases.add("torchvision", "0.3.1", "2020-04-01", requires=["torch (==1.2.0)"])
    releases.add("torchvision", "0.4.0", "2020-05-01", requires=["torch==1.3.0"])
    releases.add("torchvision", "0.4.1", "2020-05-25", requires=["torch>=1.3.0"])
    return releases


@pytest.mark.parametrize("dated", [True, False])
def test_torchvision_is_paired_by_its_metadata(torchvisions, dated):
    torchvisions.speaks_json = dated
    pairs = {"1.0.0": "0.1.0", "1.2.0": "0.3.1", "1.3.0": "0.4.0", "2.0.0": "0.4.1"}
    found = {
        torch: str(first_build(torch, torchvision=True).torchvision.version) for torch in pairs
    }
    assert found == pairs


def test_torchvision_is_installed_only_when_needed(cli, torchvisions, script):
    torchvisions.add("models", "1.0", requires=["torchvision"])

    def torchvision(text, *flags):
        return cli.probe(script(text), "--torch", "1.3", *flags, code=1)["setup"].get("torchvision")

    assert torchvision("import torch") is None
    assert torchvision("import torchvision") == "0.4.0"
    assert torchvision("import torch", "--with", "models") == "0.4.0"


def test_python_is_one_that_the_release_and_the_script_support(index):
    wheels = {"1.3.0": ["36", "37"], "1.13.0": ["37", "38", "39", "311"], "9.0.0": ["315", "316"]}
    for version, pythons in wheels.items():
        for python in pythons:
            abi = f"cp{python}" + "m" * (python in ("36", "37"))
            index.add("torch", version, tag=f"cp{python}-{abi}-manylinux1_x86_64")
    assert [first_build(version).python for version in wheels] == [7, 8, 15]
    assert first_build("1.13.0", requires_python=">=3.10").python == 11
    with pytest.raises(UnavailableError, match=r"no wheel .* Python >=3.8"):
        first_build("1.3.0", requires_python=">=3.8")


def test_a_release_with_no_wheel_for_this_machine_cannot_run(cli, index, script):
    index.add("torch", "1.0.0", tag="cp311-cp311-win_amd64")
    assert "no wheel of torch 1.0.0" in cli.probe(script(), "--torch", "1.0", code=3)["detail"]


def test_a_python_that_cannot_be_had_is_named(cli, index, script):
    platform = Target.this_machine().platforms[0]
    index.add("torch", "1.0.0", tag=f"cp339-cp339-{platform}")
    answer = cli.json("run", script(), "--torch", "1.0", code=3)
    assert "Neither uv nor conda-forge gave Python 3.39" in answer["probes"][0]["detail"]
    assert "put python3.39 on PATH" in answer["notes"][0]
    assert not cli.json("bisect", script(), code=3)["complete"]

    own = f"cp3{sys.version_info.minor}"
    index.add("torch", "1.0.0", tag=f"{own}-{own}-{platform}")
    assert cli.probe(script("pass"), "--torch", "1.0", code=1)["verdict"] == "passed"


@pytest.mark.parametrize("python", [7, 11, 14])
def test_wheels_are_preferred_in_an_installers_order(python):
    target, version = Target.linux("x86_64", Version("2.17")), (3, python)
    abi = f"cp3{python}" + "m" * (python < 8)
    order = [
        *tags.cpython_tags(version, [abi], target.platforms),
        *tags.compatible_tags(version, f"cp3{python}", target.platforms),
    ]
    wheels = [File(f"a-1-{tag}.whl") for tag in order]
    for better, worse in pairwise(wheels):
        assert target.best([worse, better], python) == better
    others = (f"{abi}-{abi}-any", "cp36-cp36m-linux_x86_64", "py3-none-manylinux_2_28_x86_64")
    assert target.best([File(f"a-1-{tag}.whl") for tag in others], python) is None
