"""`survey` imports real wheels, and the record then tells absent from unknown."""

import json
from pathlib import Path

from fake_results import cell, header
from packaging.version import Version
from tiny_record import add_surveyable, only_where_surveys_run

from torch_repro._api.record import Record
from torch_repro._results.folder import ResultsFolder

pytestmark = only_where_surveys_run

OLD = """
from math import inf
from . import ops
from .layers import Linear, scatter
def gone(): pass
def served(): pass
def on_gpu(): pass
def for_types(): pass
def tombstone(x, some=True): pass
def stand_in(): pass
def narrowed(a, b, verbose=False): pass
def opened(a, verbose=False): pass
def wrapped(a, verbose=False): pass
def returns(): pass
"""
NEW = """
import functools, typing, warnings
from . import ops
from .layers import Linear, scatter
if ones() is None:
    def on_gpu(): pass
else:
    def stand_in(): raise RuntimeError("This build has no GPU.")
if typing.TYPE_CHECKING:
    from .layers import for_types
def tombstone(x, some=True):
    mode = "a" if some else "b"
    raise RuntimeError(f"It is now removed. Use mode {mode}.")
def narrowed(a, *, b): pass
def opened(a, **rest): pass
def _taking(**renamed):
    def decorate(function):
        @functools.wraps(function)
        def wrapper(*given, **named):
            named.pop(renamed["a"][0], None)
            return function(*given, **named)
        return wrapper
    return decorate
@_taking(a=("verbose", False))
def wrapped(a): pass
def __getattr__(name):
    if name != "served":
        raise AttributeError(name)
    warnings.warn("Use ones.")
    return ones
"""
OLD_FILES = {
    "ops.py": "def op(): pass",
    "_six.py": "inf = 1",
    "board.py": "class Writer: pass",
    "ffi.py": "def make(): pass",
    "moved/__init__.py": "",
    "moved/inner.py": "x = 1",
    "layers/scatter.py": "def scatter(): pass\ndef helper(): pass",
    "layers/__init__.py": """
from .scatter import scatter
class Base:
    def __init__(self, source): pass
    def save(self): pass
    def log(self): pass
    def forward(self): pass
class Linear(Base):
    weight = property()
""",
}
NEW_FILES = {
    "ops.py": "def __getattr__(name):\n    return print if name[0] != '_' else getattr(1, name)",
    "board.py": "import not_installed\nclass Writer: pass",
    "ffi.py": "raise ImportError('Use extensions.')",
    "moved.py": "import sys, torch.home\nsys.modules[__name__] = torch.home",
    "home/__init__.py": "",
    "home/inner.py": "x = 1",
    "layers/scatter.py": "def scatter(): pass",
    "layers/__init__.py": """
from .scatter import scatter
class Base:
    def save(self): pass
    def forward(self): raise NotImplementedError
class Linear(Base):
    def __init__(self, source): self.weight = source
""",
    "crashes/__main__.py": "import os; os.abort()",
}
# Each name, with its keyword or count of arguments, is present in the old release.
IN_THE_NEW = {
    "absent": [
        *("gone", "inf", "for_types", "returns", "_six.inf", "ffi.make", "Linear.log"),
        *("layers.scatter.helper", "narrowed verbose", "narrowed 2", "layers.Base source"),
        "layers.Base.__init__ 1",
    ],
    "raises": ["tombstone", "tombstone some"],
    "unknown": [
        *("on_gpu", "ops.op", "board.Writer", "Linear.weight", "opened verbose"),
        "wrapped verbose",
    ],
    "present": [
        *("served", "stand_in", "board", "moved.inner.x", "Linear.save", "Linear.forward"),
        *("Linear source", "narrowed b", "layers.scatter"),
    ],
}


def statuses(record, question):
    name, _, argument = question.partition(" ")
    given = {"positional": int(argument)} if argument.isdigit() else {"keyword": argument}
    return [found.status for found in record.lifetime(f"torch.{name}", **given).found.values()]


def test_a_survey_resumes_and_tells_what_each_release_has(cli, index):
    add_surveyable(index, "1.0.0", OLD, OLD_FILES)
    add_surveyable(index, "1.1.0", NEW, NEW_FILES)
    add_surveyable(index, "1.2.0", OLD, OLD_FILES)
    index.add("torch", "1.3.0", tag="cp311-cp311-win_amd64")
    index.faults = {"torch-1.1.0": [403, 403]}
    first = json.loads(cli("survey", "--json", code=3).stdout)
    assert first["added"] == ["1.0.0", "1.2.0"]
    assert [(gap["torch"], gap["impossible"]) for gap in first["gaps"]] == [
        ("1.1.0", False),
        ("1.3.0", True),
    ]
    assert "Added torch 1.1.0 to the record" in cli("survey").stdout

    record, new = Record(Path("results/api.zip")), Version("1.1.0")
    wanted = {q: ["present", status, "present"] for status, qs in IN_THE_NEW.items() for q in qs}
    assert {question: statuses(record, question) for question in wanted} == wanted
    assert record.torchvision(new) == "0.1.0"
    assert record.lifetime("torch.served").at(new).advice == "Use ones."
    assert record.lifetime("torch.ffi.make").removal(new).advice == "Use extensions."
    assert record.lifetime("torch._six.inf").removal(new).missing == "torch._six"
    removal = record.lifetime("torch.tombstone").removal(new)
    assert (removal.advice, str(removal.returns_in)) == ("It is now removed. Use mode a.", "1.2.0")
    assert not record.lifetime("torch.tombstone").removal(new, is_called=False)
    assert record.lifetime("torch.moved.inner", as_module=True).at(new).status == "present"
    assert record.lifetime("torch.Linear", as_module=True).at(new).status == "absent"

    ResultsFolder(Path("results")).add_cells("bug", header(), [cell("1.0.0")])
    assert "is missing in torch 1.1.0" in cli("known", "torch.returns", "--results=results").stdout


def test_a_damaged_record_is_left_as_it_is(cli, index, script):
    add_surveyable(index, "1.0.0")
    path = script("version https://git-lfs.example.test", "results/api.zip")
    assert "api.zip is damaged" in cli("survey", code=2).stderr
    assert path.read_text().startswith("version")
