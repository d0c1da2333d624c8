"""What a release offers to its users, as plain data. test_golden.py compares two of these."""

import dataclasses
import inspect
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import typing
from pathlib import Path

import torch_repro

GOLDEN = Path(__file__).parent
INDEX_PORT = 47613  # the index's address is part of a resolution's key

# Data counts by its absolute path, and this one is the same in every folder.
INPUTS = "--env MODE=half --env MY_TOKEN=hunter2 --data /proc/self/cwd/data --network"
IMPORT_LIB = "python -c 'import lib'"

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
"""Commands whose every outcome is in the stored cache."""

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

COMMANDS = [
    *("", "bisect", "run", "new", "matrix", "plan", "merge", "publish", "doctor"),
    *("cache info", "cache prune", "images list", "images build"),
]


def lay_out(folder):
    """Copy the inputs, and whatever cache and results have been recorded."""
    shutil.copytree(GOLDEN / "inputs", folder, dirs_exist_ok=True)
    os.utime(folder / "data/weights.txt", (0, 0))
    for name in ("cache", "results"):
        if (GOLDEN / name).exists():
            shutil.copytree(GOLDEN / name, folder / name)


def call(command, folder, offline=True):
    """The command's exit status and JSON."""
    env = {
        "PATH": f"{folder}/bin:{os.environ['PATH']}",
        "HOME": str(folder),
        "TORCH_REPRO_CACHE": str(folder / "cache"),
        "TORCH_REPRO_PYTORCH_INDEX": "",
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_INDEX_URL": f"http://127.0.0.1:{INDEX_PORT}/simple",
        "UV_NO_CONFIG": "1",
        "UV_OFFLINE": "1" if offline else "0",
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


def _parameters(thing):
    for parameter in inspect.signature(thing).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            (options,) = typing.get_args(parameter.annotation)
            yield from (f"option {name}" for name in sorted(typing.get_type_hints(options)))
        else:
            default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
            yield f"{parameter.kind.description} {parameter.name}{default}"
