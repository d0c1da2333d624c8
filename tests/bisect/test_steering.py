"""The record of the API chooses runs, and a wrong record changes no answer."""

import pytest
from tiny_record import tiny_record

import torch_repro

RELEASES = [f"1.{minor}.0" for minor in range(10)]
REMOVED = {"last_good": "1.6.0", "first_bad": "1.7.0", "last_bad": "1.9.0", "fixed_in": None}
CALL = "import torch\ntorch.step(verbose=True)\n"


@pytest.fixture
def torches(index):
    """torch.step loses `verbose` in 1.7, when torch.brief also goes. That came in 1.6."""
    for minor, release in enumerate(RELEASES):
        code = f"def step({'verbose' if minor < 7 else ''}): pass\n"
        index.add("torch", release, code=code + "def brief(): pass" * (minor == 6))


@pytest.fixture
def record(torches, index, tmp_path, monkeypatch):
    def use(lost_in=7, releases=RELEASES, of_these_wheels=True, brief=False):
        apis = {r: {"torch.step": "verbose" if m < lost_in else ""} for m, r in enumerate(releases)}
        if brief:
            apis["1.6.0"]["torch.brief"] = ""
        found = tiny_record(tmp_path, apis, index if of_these_wheels else None)
        monkeypatch.setattr("torch_repro._bisect.bisect.shipped_record", lambda: found)

    return use


def bisect(path, **options):
    return torch_repro.bisect(path, device="cpu", **options)


def ends(answer):
    return [{key: getattr(window, key) for key in REMOVED} for window in answer.windows]


def ran(answer):
    return [probe.torch for probe in answer.probes]


@pytest.mark.parametrize("recorded", [RELEASES, RELEASES[:-1]], ids=["current", "outdated"])
def test_a_removal_takes_three_runs(record, script, recorded):
    record(releases=recorded)
    answer = bisect(script(CALL))
    assert (ends(answer), ran(answer)) == ([REMOVED], ["1.6.0", "1.7.0", "1.9.0"])


def test_a_name_that_a_module_asks_for_is_taken_from_the_error(record, script):
    record(brief=True)
    script("from torch import brief", "helper.py")
    answer = bisect(script("import helper"), oldest="1.3")
    assert (ends(answer), ran(answer)) == ([REMOVED], ["1.6.0", "1.7.0", "1.9.0"])


def test_a_wrong_record_only_costs_runs(record, script):
    record(lost_in=5)
    assert ends(bisect(script(CALL), oldest="1.4")) == [REMOVED]


@pytest.mark.parametrize(
    ("call", "meant"), [("stepp()", "torch.step"), ("step(verbos=1)", "torch.step(verbose)")]
)
def test_a_misspelt_name_stops_the_search(record, script, call, meant):
    record()
    answer = bisect(script(f"import torch\ntorch.{call}"))
    assert ran(answer) == ["1.9.0"]
    assert answer.summary.endswith(f"not in torch 1.0.0 to 1.9.0. Did you mean {meant}?")


@pytest.mark.parametrize(
    "doubt", [{"of_these_wheels": False}, {"releases": RELEASES[:6]}], ids=["wheels", "releases"]
)
def test_a_record_vouches_only_for_the_wheels_that_it_saw(record, script, doubt):
    record(**doubt)
    answer = bisect(script("import torch\ntorch.brief()"), oldest="1.5")
    assert ends(answer) == [REMOVED]
