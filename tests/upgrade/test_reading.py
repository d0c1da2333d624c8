"""`upgrade` with nothing to run. No index is set up, so any use of one would fail."""

import pytest
from packaging.version import Version
from tiny_upgrade import found

import torch_repro
from torch_repro._upgrade.advice import advice_in
from torch_repro._upgrade.ends import find_start
from torch_repro._upgrade.pins import Pins
from torch_repro._upgrade.search import edge_of, next_releases

VERBOSE = "import torch\n\ntorch.optim.lr_scheduler.ReduceLROnPlateau(0, verbose=True)\n"
RELEASES = list(map(Version, ["2.4.1", "2.5.0", "2.5.1", "2.6.0", "2.7.0", "2.7.1", "2.8.0"]))


@pytest.fixture(autouse=True)
def _no_torch_of_the_users(monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", "nowhere")


def install(script, name, version):
    script("", ".venv/pyvenv.cfg")
    site = ".venv/lib/python3.11/site-packages"
    script(f"Name: {name}\nVersion: {version}\n", f"{site}/{name}-{version}.dist-info/METADATA")
    script(f"{name}/__init__.py,,\n", f"{site}/{name}-{version}.dist-info/RECORD")
    return site


def test_a_project_is_read_offline_past_a_file_that_is_broken(cli, script):
    script("torch==2.5.1", "requirements.txt")
    script(VERBOSE, "pkg/train.py")
    script("torch.f(", "pkg/old.py")
    answer = cli.json("upgrade", "--project=.", code=1)
    assert found(answer) == [("removed", "pkg/train.py", 3, "2.7.0")]
    assert (answer["newest_working"], answer["complete"]) == (None, False)
    assert answer["notes"][0].startswith("pkg/old.py:1 was not checked, since it has a syntax")
    assert cli.json("upgrade", "--to=2.6", code=3)["summary"].startswith("No answer for 1 file")
    script("print 'no use of it'", "pkg/old.py")
    assert "pkg/old.py:1 was not checked" in cli.json("upgrade", "--to=2.6")["notes"][0]


def test_a_lower_bound_counts_what_came_after_it_and_went_again(script):
    script("torch>=1.1", "requirements.txt")
    script(VERBOSE.replace("ReduceLROnPlateau(0", "StepLR(0, 1"))
    assert [finding.release for finding in torch_repro.upgrade().findings] == ["2.7.0"]
    assert not torch_repro.upgrade(".", "1.1").findings  # it did not work there either


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pyproject.toml", "[project"),
        ("pyproject.toml", "[project]\ndependencies = [3]"),
        ("uv.lock", "<<<<<<< HEAD"),
        ("poetry.lock", "package = 3"),
        ("Pipfile.lock", '{"default": []}'),
        ("requirements.txt", "-r absent.txt"),
    ],
)
def test_the_code_is_read_past_broken_pins(script, name, text):
    script(text, name)
    script(VERBOSE)
    answer = torch_repro.upgrade()
    assert answer.breaks
    assert answer.notes[0].startswith(f"The pins in {name} could not be read: ")


def test_a_script_does_without_a_requirement_that_no_index_has(script, tmp_path):
    script("torch==2.5.1\ngit+https://me:hunter2@example.test/a\nscipy<2", "requirements.txt")
    pins = Pins(tmp_path)
    assert pins.for_script() == ["torch", "scipy<2"]
    assert "is a URL" in pins.notes[0]
    assert "hunter2" not in pins.notes[0]


def test_without_a_pin_the_files_are_still_checked(cli, script):
    script(VERBOSE)
    answer = cli.json("upgrade", ".", code=1)
    assert (answer["before"], found(answer)) == (None, [("removed", "bug.py", 3, "2.7.0")])
    assert "Name it, as in --from" in answer["notes"][0]


def test_dependencies_are_read_on_request(cli, script):
    install(script, "torch", "2.5.1+cu124")
    script(VERBOSE, f"{install(script, 'trainer', '1.0')}/trainer/__init__.py")
    script("import trainer")
    assert cli.json("upgrade")["summary"].startswith("No use of torch was found in 1 file")
    answer = cli.json("upgrade", "--dependencies", code=1)
    assert found(answer) == [("removed", "trainer/__init__.py", 3, "2.7.0")]
    assert (answer["before"], answer["findings"][0]["package"]) == ("2.5.1", "trainer 1.0")


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--project=absent"], "is not a folder"),
        (["--project=empty"], "holds no Python file"),
        (["--to=99"], "the record of the API ends at"),
        (["--track=time"], "--track needs something to run"),
        (["report.md"], "Give one Python script"),
    ],
)
def test_bad_input(cli, script, flags, said):
    script()
    script("", "empty/README")
    assert said in cli("upgrade", *flags, code=2).stderr


@pytest.mark.parametrize(
    ("name", "text", "release"),
    [
        ("requirements.txt", "\ufeff# torch==1.0\r\nTorch == 2.5.1+cu121  # ours\r\n", "2.5.1"),
        ("requirements.txt", "torch==1.0; os_name == 'nt'\ntorch==2.6.0; os_name != 'nt'", "2.6.0"),
        ("requirements.txt", "git+https://example.test/a\ntorch~=2.5.0", "2.5.1"),
        ("requirements.txt", "torch>=2.5", "2.5.0"),
        ("requirements.txt", "torch==2.5.*", "2.5.1"),
        ("requirements.txt", "torch\ntorchvision", None),
        ("requirements.txt", "torch\ntorchvision==0.20.1", "2.5.1"),
        ("requirements.txt", "torch==2.4.1; os_name == 'nt'\ntorch>=2.6; os_name != 'nt'", "2.6.0"),
        ("requirements.txt", "torch==2.6.0; python_version ~= 'x'", "2.6.0"),
        ("requirements.txt", "torch @ https://a.test/torch-2.6.0%2Bcu124-cp311-x.whl", "2.6.0"),
        ("pyproject.toml", '[project.optional-dependencies]\ncpu = ["torch==2.7.0"]', "2.7.0"),
        ("pyproject.toml", '[tool.poetry.dependencies]\ntorch = "^2.5.1"', "2.5.1"),
        ("pyproject.toml", '[tool.poetry.dependencies]\ntorch = "~2.7"', "2.7.1"),
        ("environment.yml", "dependencies:\n  - pytorch::pytorch=2.5", "2.5.1"),
        ("setup.cfg", "install_requires =\n  torch >= 2.5, < 2.7", "2.6.0"),
        ("requirements/base.txt", "pytorch-lightning==2.4.1\ntorch==2.6.0", "2.6.0"),
        ("pyproject.toml", '[tool.poetry.dependencies]\ntorch = {version = "2.6.0"}', "2.6.0"),
        ("poetry.lock", '[[package]]\nname = "torch"\nversion = "2.7.1"', "2.7.1"),
        ("Pipfile.lock", '{"default": {"torch": {"version": "==2.7.0"}}}', "2.7.0"),
        ("environment.yml", "dependencies:\n  - pytorch=2.4.1", "2.4.1"),
        ("setup.py", "setup(install_requires=['numpy', 'torch==2.5.0'])", "2.5.0"),
    ],
)
def test_the_release_to_start_from(script, tmp_path, name, text, release):
    script(text, name)
    start = find_start(Pins(tmp_path), RELEASES)
    assert (start and str(start.release)) == release


def test_a_script_takes_the_pins_above_it_only_in_its_repository(script, tmp_path):
    script("torch==2.5.1", "requirements.txt")
    train = script(name="scripts/train.py")
    assert Pins.near(train, ()).root == train.parent
    (tmp_path / ".git").mkdir()
    assert Pins.near(train, ()).root == tmp_path


@pytest.mark.parametrize(
    ("message", "advice"),
    [
        ("It went in 2.1. Use torch.b instead. See the notes.", "Use torch.b instead."),
        (
            "Gone.\n\nx = a()\nshould be replaced with:\n\nx = b()\nand more",
            "x = a() should be replaced with: x = b().",
        ),
        (
            "torch.a is deprecated in favor of torch.b.",
            "torch.a is deprecated in favor of torch.b.",
        ),
        ("Expected a tensor of size 3.", ""),
    ],
)
def test_the_advice_in_a_message(message, advice):
    assert advice_in(message) == advice


@pytest.mark.parametrize("first", RELEASES[1:])
@pytest.mark.parametrize("hint", [None, *RELEASES])
def test_the_search_runs_both_sides_whatever_the_hint(first, hint):
    seen = {RELEASES[0]: False, RELEASES[-1]: True}
    while wanted := next_releases(RELEASES, seen, hint):
        seen |= {release: release >= first for release in wanted}
    assert edge_of(seen) == (RELEASES[RELEASES.index(first) - 1], first)
    assert hint != first or len(seen) <= 4
