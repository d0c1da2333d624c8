"""Other packages and channels, and telling torch's doing from theirs."""

import pytest
from conftest import RELEASES

USES_FLOAT = "import numpy, torch\nnumpy.float"


@pytest.fixture
def numpys(releases):
    """numpy.float went in 1.24.0, which is the numpy of torch 1.3.1 and later."""
    for version, month in [("1.22.0", 1), ("1.23.0", 4), ("1.24.0", 6), ("1.25.0", 9)]:
        code = "float = float" if version < "1.24" else ""
        releases.add("numpy", version, f"2020-{month:02}-15", code=code)
    releases.add("setuptools", "1", "2019-01-01")
    releases.add("setuptools", "2", "2020-06-15")
    return releases


def blame(answer):
    return answer["windows"][0]["boundaries"][-1]["blame"]


BOTH = """
import numpy, torch
def check(version): assert hasattr(numpy, "float") or version == "1.3.0"
check(torch.__version__)
"""


@pytest.mark.parametrize(
    ("code", "cause", "others", "said"),
    [
        ("import torch\ntorch.op()", "package", ["numpy", "setuptools"], "torch is the cause"),
        (USES_FLOAT, "other", ["numpy"], "the cause is not torch, but the change in numpy"),
        (BOTH, "both", ["numpy"], "together with"),
    ],
)
def test_blame(cli, numpys, script, code, cause, others, said):
    answer = cli.json("bisect", script(code), "--from=1.3", "--to=1.3")
    assert (blame(answer)["cause"], blame(answer)["others"]) == (cause, others)
    assert said in blame(answer)["text"]
    assert (said in answer["summary"]) is (cause != "package")


def test_what_cannot_be_held_still_is_not_separated(cli, index, script):
    for version, code in [("1.0", ""), ("2.0", "raise_ = 1")]:
        index.add("numpy", version)
        index.add("torch", version, requires=[f"numpy=={version}"], code=code)
    answer = cli.json("bisect", script("import torch\nassert not hasattr(torch, 'raise_')"))
    assert blame(answer)["text"].startswith("torch could not be separated from numpy")


@pytest.mark.parametrize(
    ("pinned", "torches"), [(["--torch=1.1.0"], {"1.1.0"}), ([], {"1.2.0", "1.3.1"})]
)
def test_another_package(cli, numpys, script, pinned, torches):
    bounds = ("--from=1.23", "--to=1.24")
    answer = cli.json("bisect", script(USES_FLOAT), "--package=numpy", *bounds, *pinned)
    assert (answer["windows"][0]["last_good"], answer["windows"][0]["first_bad"]) == (
        "1.23.0",
        "1.24.0",
    )
    assert {probe["torch"] for probe in answer["probes"]} == torches
    assert blame(answer)["text"].startswith("numpy is the cause")


def test_torchvision_takes_the_torch_that_it_asks_for(cli, releases, script):
    for version, torch, code in [("0.1", "1.0.0", "size = 1"), ("0.2", "1.1.1", "size = 2")]:
        releases.add("torchvision", version, "2021-01-01", requires=[f"torch=={torch}"], code=code)
    bug = script("import torchvision\nassert torchvision.size == 1")
    probes = cli.json("bisect", bug, "--package=torchvision")["probes"]
    assert [(p["version"], p["torch"], p["verdict"]) for p in probes] == [
        ("0.1", "1.0.0", "passed"),
        ("0.2", "1.1.1", "reproduced"),
    ]


@pytest.mark.parametrize(
    ("channel", "versions"),
    [("nightly", [f"2.1.0.dev2023060{day}" for day in (1, 2, 3, 4)]), ("test", RELEASES[-4:])],
)
def test_a_channel_ends_with_two_builds_and_their_commits(
    cli,
    numpys,
    script,
    monkeypatch,
    channel,
    versions,
    site,
):
    monkeypatch.setenv("TORCH_REPRO_PYTORCH_INDEX", f"{numpys.root}/whl")
    for number, version in enumerate(versions):
        code = f"class version: git_version = '{number}' * 40\nbroken = {number > 1}"
        numpys.add("torch", f"{version}+cpu", folder=f"whl/{channel}/cpu", code=code)
    numpys.add("torch", "9.0", folder=f"whl/{channel}/cpu")  # a build for another system
    answer = cli.json(
        "bisect", script("import torch\nassert not torch.broken"), f"--channel={channel}"
    )
    (boundary,) = answer["windows"][0]["boundaries"]
    assert [boundary["before"], boundary["after"]] == versions[1:3]
    if channel == "test":
        assert boundary["commits"].endswith(f"/compare/{'1' * 40}...{'2' * 40}")
        return
    assert boundary["commits"].endswith("/commits/main?since=2023-05-31&until=2023-06-03")
    assert any("chosen by date" in note for note in answer["notes"])

    for own, on_main in ("1a", "2b"):
        title = f"2023-06-02 nightly release ({on_main * 40})"
        site.put(f"/repos/pytorch/pytorch/git/commits/{own * 40}", {"message": title})
    for _ in ("from GitHub", "from the cache"):
        (boundary,) = cli.json("bisect", "bug.py", "--channel=nightly")["windows"][0]["boundaries"]
        assert boundary["commits"].endswith(f"/compare/{'a' * 40}...{'b' * 40}")
        site.pages.clear()


NEEDS_NEWER_TORCH = """
import torch
def load(): assert __version__ < "2" or torch.__version__ >= "1.2", "upgrade torch to 1.2"
"""


def test_a_failure_between_two_packages_ends_in_pairs_that_pass(cli, releases, script):
    for version, day in [("1.0", "2020-02-01"), ("2.0", "2020-08-01"), ("3.0", "2020-09-01")]:
        releases.add("models", version, day, code=NEEDS_NEWER_TORCH)
    bug = script("import models\nmodels.load()")
    answer = cli.json("bisect", bug, "--with=models==2.0", "--package=models", "--torch=1.0.0")
    assert answer["working_pairs"] == [
        {"torch": "1.2.0", "package": "models", "version": "2.0"},
        {"torch": "1.0.0", "package": "models", "version": "1.0"},
    ]
    assert "models 2.0 passes with torch 1.2.0" in answer["summary"]


def test_no_torch_is_offered_for_a_failure_that_no_torch_mends(cli, numpys, script):
    flags = ("--package=numpy", "--from=1.23", "--to=1.24", "--torch=1.1.0")
    pairs = cli.json("bisect", script(USES_FLOAT), *flags)["working_pairs"]
    assert pairs == [{"torch": "1.1.0", "package": "numpy", "version": "1.23.0"}]
