"""The published record agrees with real releases."""

from pathlib import Path

import pytest
from packaging.version import Version

from torch_repro._api.record import Record, shipped_record

pytestmark = pytest.mark.real


def test_the_survey_of_a_real_release_can_be_repeated(cli):
    cli("survey", "--releases", "2.7.0")
    ours, published = Record(Path("results/api.zip")), shipped_record()
    (release,) = ours.releases
    names = [
        f"{owner}.{name}" for owner in ("torch", "torch.Tensor") for name in ours.members(owner)
    ]
    assert len(names) > 1500
    for name in names:
        assert ours.lifetime(name).at(release) == published.lifetime(name).at(release), name
    assert "rounding_mode" in ours.lifetime("torch.div").at(release).parameters
    # This build's compiler has cut that overload's text into pieces.
    assert "self" in ours.lifetime("torch.special.xlogy").at(release).parameters


FIND_ANY = """
import importlib, sys, warnings
import functorch, torch, torchvision

def resolve(name):
    parent, _, last = name.rpartition(".")
    if name in sys.modules:
        return sys.modules[name]
    try:
        return getattr(resolve(parent), last)
    except AttributeError:
        return importlib.import_module(name)

def exists(name):
    try:
        resolve(name)
    except ImportError:
        return False
    return True

warnings.simplefilter("ignore")
assert exists("torch.nn.Linear.state_dict") and exists("torch.utils.checkpoint.checkpoint")
found = [name for name in NAMES if exists(name)]
assert not found, found
"""


def test_no_name_that_the_record_has_as_removed_is_in_the_real_release(cli, script):
    record, release = shipped_record(), Version("2.6.0")
    keys = record.store.keys()
    owners = [key.replace(":", ".") for key in keys if not key.endswith(":") and "<" not in key]
    names = sorted(
        name
        for owner in owners
        if "cpp_extension" not in owner and record.lifetime(owner).at(release).status == "present"
        for last in record.members(owner, inherits=lambda _: False)
        if record.lifetime(name := f"{owner}.{last}").removal(release, is_called=False)
    )
    print(len(names), "removed names")
    assert len(names) > 1000
    probe = cli.probe(script(f"NAMES = {names}{FIND_ANY}"), "--torch", release, code=1)
    assert probe["verdict"] == "passed"
