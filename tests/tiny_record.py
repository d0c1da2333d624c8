"""Write a small record of the API, from the names that each release has."""

import hashlib

import pytest
from packaging.version import Version

from torch_repro._api.record import Record
from torch_repro._api.store import FILE_NAME, ITSELF, Member, Store, Survey
from torch_repro._install.spec import Target

only_where_surveys_run = pytest.mark.skipif(
    Target.this_machine().platform != "linux-x86_64", reason="the record is of that platform"
)
SURVEYABLE = """
from . import nn, utils
from .nn import functional
_C = float32 = float64 = None
class Tensor: pass
def ones(*_, **__): return Tensor()
eye = sum = add = ones
"""


def add_surveyable(index, version, code="", files=None):
    """Add a torch with all that a survey calls, and a torchvision for it."""
    names = ("nn/__init__.py", "nn/functional.py", "utils/__init__.py", "lib/libtorch_python.so")
    files = {
        f"torch/{name}": text
        for name, text in {**dict.fromkeys(names, "#"), **(files or {})}.items()
    }
    day = f"2020-{int(version.split('.')[1]) + 1:02}-01"
    index.add("torch", version, day, code=SURVEYABLE + code, files=files)
    index.add("torchvision", f"0.{version[2:]}", day, requires=[f"torch=={version}"])


def tiny_record(folder, releases, index=None):
    """`releases` is like {"1.0.0": {"torch.nn.relu": "input inplace", "torch.pi": Member()}}.

    A text stands for a function with those parameters. The parts before a name's last are modules.
    With an `index`, it is a record of the wheels of torch there.
    """
    surveys = {Version(release): _survey(names) for release, names in releases.items()}
    for upload in index.uploads if index else ():
        if survey := surveys.get(Version(upload.filename.split("-")[1])):
            survey.sha256 = hashlib.sha256(upload.content).hexdigest()
    Store(folder / FILE_NAME).add(surveys)
    return Record(folder / FILE_NAME)


def _survey(names):
    namespaces = {"torch": {ITSELF: Member()}}
    for name, member in names.items():
        *parts, last = name.split(".")
        for end in range(len(parts)):
            members = namespaces.setdefault(".".join(parts[: end + 1]), {ITSELF: Member()})
        is_text = isinstance(member, str)
        members[last] = Member(is_function=True, parameters=member) if is_text else member
    return Survey("", namespaces)
