"""What a release offers to its users, as plain data. test_golden.py compares two of these."""

import dataclasses
import functools
import inspect
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import types
import typing
from contextlib import contextmanager
from pathlib import Path

from tiny import TinyIndex

import torch_repro

GOLDEN = Path(__file__).parent
INDEX_PORT = 47613  # the index's address is part of a resolution's key

# Data counts by its absolute path, and this one is the same in every folder.
INPUTS = "--env MODE=half --env MY_TOKEN=hunter2 --data /proc/self/cwd/data --network"
IMPORT_LIB = "python -c 'import lib'"


@dataclasses.dataclass(frozen=True)
class Recording:
    """The files that one release made, and the commands that made them."""

    name: str
    folder: Path
    stored: dict[str, str]  # commands whose every outcome is in the stored cache
    others: dict[str, str]  # commands that need no outcome
    live: dict[str, str]  # commands that must run scripts, on the releases of `serving`

    @property
    def commands(self):
        return self.stored | self.others | self.live

    @functools.cached_property
    def expected(self):
        return json.loads((self.folder / "expected.json").read_text())

    def lay_out(self, folder):
        """Copy the inputs, and whatever cache and results have been recorded."""
        for inputs in dict.fromkeys([GOLDEN / "inputs", self.folder / "inputs"]):
            shutil.copytree(inputs, folder, dirs_exist_ok=True)
        os.utime(folder / "data/weights.txt", (0, 0))
        for name in ("cache", "results"):
            if (self.folder / name).exists():
                shutil.copytree(self.folder / name, folder / name)


STORED = {
    "script": "run plain.py --torch 1.2.0 --device cpu",
    "script with files and a header": "run bug.py --torch 1.2.0 --device cpu",
    "workaround": "run bug.py --torch 1.2.0 --workaround --device cpu",
    "script with declared inputs": f"run plain.py --torch 1.2.0 --device cpu {INPUTS}",
    "limits": "run plain.py --torch 1.2.0 --device cpu --timeout 20 --memory 1GB --expect-hang",
    "repeats and torchvision": "run prints.py --torch 1.3.0 --device cpu",
    "report": "run report.md --torch 1.2.0 --device cpu",
    "gpu": "run plain.py --torch 1.2.0 --backend venv --cuda 11.8",
    "project": f"run --torch 1.2.0 --device cpu --project lib --extra dev -- {IMPORT_LIB}",
    "project with declared inputs": (
        f"run --torch 1.2.0 --device cpu {INPUTS} --project lib --extra test -- {IMPORT_LIB}"
    ),
    "application": "run --torch 1.2.0 --device cpu --project app -- python main.py",
    "bisect with blame": "bisect bug.py --device cpu --exhaustive --results none",
    "matrix": "matrix bug.py prints.py --device cpu --results new",
    "matrix of a project": "matrix --device cpu --project app -- python main.py",
}

OTHERS = {
    "estimate": "bisect plain.py --device cpu --dry-run",
    "error": "bisect absent.py",
    "published bisect": "bisect prints.py --device cpu",
    "gaps": "matrix plain.py --device cpu --from 1.3.1 --results new",
    "plan": "plan bug.py",
    "merge": "merge results --results new",
    "publish": "publish --out site",
    "new": "new report.md",
    "cache info": "cache info",
    "cache prune": "cache prune",
    "images list": "images list",
    "doctor": "doctor",
}

FIRST = Recording("e43fb00", GOLDEN, STORED, OTHERS, live={})

ON_CPU = "--torch 2.1.0 --device cpu"
PAIR = "--good 2.0.0 --bad 2.1.0 --device cpu"
SECOND = Recording(
    "45f877d",
    GOLDEN / "45f877d",
    stored={
        "script": f"run bug.py {ON_CPU}",
        "declared inputs": f"run plain.py {ON_CPU} --env MY_TOKEN=hunter2 --network --expect-hang",
        "arguments": f"run plain.py {ON_CPU} -- --size 2",
        "kept files": f"run save.py {ON_CPU} --keep kept",
        "report": f"run report.md {ON_CPU}",
        "gpu": "run plain.py --torch 2.1.0 --backend venv --cuda 11.8",
        "bisect with blame": "bisect plain.py --device cpu --exhaustive --results none",
        "matrix": "matrix plain.py prints.py --device cpu --results new",
        "tracked output": "bisect decay.py --track output --device cpu",
        "support": "support --device cpu --project library -- python main.py",
    },
    others=OTHERS
    | {
        "published bisect": "bisect plain.py --device cpu",
        "gaps": "matrix function.py --device cpu --from 2.2.0 --results new",
        "known": "known --torch 2.1.0 --results results",
        "known upgrade": "known --torch 2.0.0 --upgrade-to 2.1.0 --results results",
        "known error": "known 'RuntimeError: op is broken' --results results",
    },
    live={
        "explain a function": f"explain function.py {PAIR}",
        "explain an operator": f"explain kernel.py {PAIR}",
        "cross": "cross save.py load.py --from 2.0 --device cpu",
        "reduce": f"reduce kernel.py {PAIR} --out small.py",
        "compare": "compare decay.py 2.0.0 2.1.0 --device cpu",
        "tracked memory": "bisect grows.py --track memory --to 2.1.0 --device cpu",
        "triage": "bisect function.py --reduce --explain --to 2.1.0 --device cpu",
    },
)

PRETEND_GPU = """
from . import version
sys.tracebacklimit = 0  # so that no path is stored
class ones:
    def __init__(self, *_, **__): pass
    __add__ = sum = lambda self, *_: self
    item = lambda self: 4
cuda.get_device_name = lambda _: "Pretend GPU"
def op(): pass
"""
BROKEN = """
def op(): raise RuntimeError("op is broken")
kernels["exp"] = lambda values: [2.7**value for value in values]
"""
IO = """
def check(): {check}
def save(path): open(path, "w").write("{format}")
def load(path):
    if int(open(path).read()) > {format}: raise ValueError("the format is too new")
"""


@contextmanager
def serving(port=0):
    """The index of the second recording, on which only 2.1.0 is broken."""
    index = TinyIndex(port=port)
    sound = (GOLDEN.parent / "tiny_torch.py").read_text() + PRETEND_GPU
    for minor, code in enumerate([sound, sound + BROKEN, sound]):
        io = IO.format(check="raise OSError('too large')" if minor == 1 else "pass", format=minor)
        files = {"torch/version.py": "cuda = '11.8'", "torch/io.py": io}
        version, day = f"2.{minor}.0", f"2023-0{minor * 2 + 1}-01"
        index.add("torch", version, day, code=code, files=files)
        index.add("torchvision", f"0.{minor + 1}", day, requires=[f"torch=={version}"])
    index.add("numpy", "1.0", "2022-01-01")
    index.add("numpy", "1.1", "2023-02-15")
    index.add("helper", "1.0", "2022-01-01")
    try:
        yield index
    finally:
        index.stop()


def call(command, folder, index=None):
    """The command's exit status and JSON. Without an index, it runs offline."""
    env = {
        "PATH": f"{folder}/bin:{os.environ['PATH']}",
        "HOME": str(folder),
        "TORCH_REPRO_CACHE": str(folder / "cache"),
        "TORCH_REPRO_PYTORCH_INDEX": "",
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_INDEX_URL": index.url if index else f"http://127.0.0.1:{INDEX_PORT}/simple",
        "UV_NO_CONFIG": "1",
        "UV_OFFLINE": "0" if index else "1",
        "DOCKER_HOST": f"unix://{folder}/no-engine",
    }
    own, dashes, project_command = command.partition(" -- ")
    arguments = shlex.split(f"{own} --json{dashes}{project_command}")
    program = [sys.executable, "-P", GOLDEN / "machine.py"]
    done = subprocess.run([*program, *arguments], cwd=folder, env=env, capture_output=True)
    return done.returncode, json.loads(done.stdout)


def key_paths(value, prefix=""):
    """The keys at every depth, such as windows[].fixed_in."""
    if isinstance(value, list):
        return {path for item in value for path in key_paths(item, f"{prefix}[]")}
    if not isinstance(value, dict):
        return set()
    paths = set()
    for key, item in value.items():
        paths |= {f"{prefix}.{key}", *key_paths(item, f"{prefix}.{key}")}
    return paths


def findings(answer):
    """The parts of an answer that no rewording may change."""
    probe_keys = ("torch", "verdict", "detail", "cached", "setup")
    window_keys = ("last_good", "first_bad", "last_bad", "fixed_in")
    windows = answer.get("windows", [])
    return {
        "probes": [[probe[key] for key in probe_keys] for probe in answer.get("probes", [])],
        "windows": [[window[key] for key in window_keys] for window in windows],
        "blame": [edge["blame"]["cause"] for window in windows for edge in window["boundaries"]],
        "written": answer.get("written"),
        "tests": answer.get("tests"),
    }


def conclusions(answer):
    """The same for the commands that the second recording added."""

    def pick(items, *keys):
        return [[item[key] for key in keys] for item in items]

    return {
        "changes": pick(answer.get("changes", []), "before", "after", "lines"),
        "functions": pick(answer.get("functions", []), "file", "name", "cures"),
        "operator": pick(filter(None, [answer.get("operator")]), "name", "file", "line"),
        **{key: answer.get(key) for key in ("grid", "declared", "supported", "broken", "holds")},
    }


@functools.cache
def flags(command):
    """Each flag in a command's help, with a = if it takes a value."""
    program = [sys.executable, "-m", "torch_repro", *command.split(), "--help"]
    text = subprocess.check_output(program, text=True)
    found = re.findall(r"^  (--[\w-]+)( [^ ])?", text, re.MULTILINE)
    return sorted(f"{flag}=" if value else flag for flag, value in found)


def interface(name):
    """What programs can rely on in one public name, in order."""
    thing = getattr(torch_repro, name)
    if name == "Verdict":
        return [f"{verdict.name} = {verdict.value}" for verdict in thing]
    if dataclasses.is_dataclass(thing) or inspect.isfunction(thing):
        return list(_parameters(thing))
    return [*_parameters(thing), *(base.__name__ for base in thing.__mro__)]


def attributes(kind, prefix=""):
    """What can be read from a public class at every depth, such as .problems[].saved_on."""
    if dataclasses.is_dataclass(kind):
        hints = typing.get_type_hints(kind)
        for field in dataclasses.fields(kind):
            yield f"{prefix}.{field.name}"
            yield from attributes(hints[field.name], f"{prefix}.{field.name}")
    elif typing.get_origin(kind) in (list, dict):
        prefix += "[]" if typing.get_origin(kind) is list else "[key]"
        yield prefix
        yield from attributes(typing.get_args(kind)[-1], prefix)
    elif typing.is_typeddict(kind):
        yield f"{prefix}[key]"
    elif isinstance(kind, types.UnionType):
        for choice in typing.get_args(kind):
            yield from attributes(choice, prefix)


def _parameters(thing):
    for parameter in inspect.signature(thing).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            (options,) = typing.get_args(parameter.annotation)
            yield from (f"option {name}" for name in sorted(typing.get_type_hints(options)))
        else:
            default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
            yield f"{parameter.kind.description} {parameter.name}{default}"
