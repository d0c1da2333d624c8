"""What the torch-repro command does, for Python programs. See docs/api.md.

The names in `__all__` are the whole public interface. The `harness` package is private. The calls
print nothing, and raise ReproError where the command would give an error.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, TypedDict, TypeVar, Unpack

import msgspec
from packaging.version import Version

from harness.api import bisect as _bisect
from harness.api import matrix as _matrix
from harness.api import run as _run
from harness.api.cluster import matrix_on_slurm
from harness.api.matrix import Gap
from harness.api.repros import is_url, open_repro
from harness.core.errors import InputError, ReproError, explaining_disk_errors
from harness.core.header import SIGNATURES
from harness.core.options import BackendName, Options, make_options
from harness.core.progress import Progress
from harness.core.verdict import Verdict
from harness.core.versions import parse_version
from harness.results.folder import ResultsFolder
from harness.results.table import make_table
from torch_repro._values import Answer, Matrix, Probe, Row, Window

__all__ = ["Answer", "Gap", "InputError", "Matrix", "Probe", "ReproError", "Row", "Verdict"]
__all__ += ["Window", "bisect", "matrix", "read_results", "run"]

_T = TypeVar("_T")
_AnyPath = str | os.PathLike[str]


class _Keywords(TypedDict, total=False):
    """Each is the flag of the same name; `requirements` is --with, and `extras` is --extra."""

    expect: str
    expect_output: str
    expect_hang: bool
    repeat: int
    cuda_as_cpu: bool
    requirements: Sequence[str]
    command: Sequence[str]
    extras: Sequence[str]
    env: Sequence[str]
    data: Sequence[_AnyPath]
    network: bool
    device: Literal["cpu", "cuda"]
    backend: BackendName
    channel: Literal["nightly", "test"]
    cuda: str
    timeout: float
    memory: int
    index_url: str
    refresh: bool
    whole: bool
    jobs: int


def bisect(
    path: _AnyPath,
    *,
    seen_on: str | None = None,
    oldest: str | None = None,
    newest: str | None = None,
    exhaustive: bool = False,
    package: str | None = None,
    torch: str | None = None,
    results: _AnyPath | None = None,
    **options: Unpack[_Keywords],
) -> Answer:
    """Find the releases that have the bug of a script or report; with `command`, of a project."""
    versions = _versions(seen_on=seen_on, oldest=oldest, newest=newest, torch=torch)
    search = {"exhaustive": bool(exhaustive), "package": package or "torch"}
    checked = _check([path], options, **search, **versions)
    progress = Progress()
    with explaining_disk_errors(), open_repro(checked, progress) as intake:
        found = _bisect.bisect(intake.repro, checked, progress, Path(results) if results else None)
    if found.interrupted:
        raise KeyboardInterrupt
    return _convert(found.as_json(), Answer)


def run(path: _AnyPath, torch: str, **options: Unpack[_Keywords]) -> Probe:
    """Run a script or report on one release; with `command`, a project."""
    checked = _check([path], options, torch=parse_version(torch, "torch"))
    progress = Progress()
    with explaining_disk_errors(), open_repro(checked, progress) as intake:
        done = _run.run(intake.repro, checked, progress)
    return _convert(done.as_json()["probes"], list[Probe])[0]


def matrix(
    *scripts: _AnyPath,
    results: _AnyPath = "results",
    oldest: str | None = None,
    newest: str | None = None,
    python: _AnyPath | None = None,
    slurm: bool = False,
    slurm_options: Sequence[str] = (),
    **options: Unpack[_Keywords],
) -> Matrix:
    """Run scripts, by default those in repros/, wherever `results` lacks their cells."""
    if unusable := options.keys() & {"command", "cuda_as_cpu", "repeat", *SIGNATURES}:
        raise TypeError(f"unexpected keyword argument {min(unusable)!r}")
    interpreter = os.fspath(python) if python else None
    checked = _check(
        scripts, options, python=interpreter, **_versions(oldest=oldest, newest=newest)
    )
    with explaining_disk_errors():
        if slurm:
            done = matrix_on_slurm(checked, Progress(), Path(results), slurm_options)
        else:
            done = _matrix.matrix(checked, Progress(), Path(results))
    return _convert(done.as_json(), Matrix)


def read_results(folder: _AnyPath = "results") -> list[Row]:
    """A row for each repro and each kind of device on which it has run."""
    return [
        Row(
            name=row.name,
            title=row.title,
            lane=device,
            summary=results.summary,
            windows=_convert(results.history.windows, list[Window]),
            verdicts={str(release): found for release, found in results.history.verdicts.items()},
        )
        for row in make_table(ResultsFolder(Path(folder)).read_existing()).rows
        for device, results in row.devices.items()
        if results.cells
    ]


def _versions(**given: str | None) -> dict[str, Version]:
    return {name: parse_version(text, name) for name, text in given.items() if text is not None}


def _check(paths: Sequence[_AnyPath], keywords: _Keywords, **more: object) -> Options:
    if unknown := keywords.keys() - _Keywords.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    arguments = [os.fspath(path) for path in paths]
    if any(map(is_url, arguments)):
        raise InputError("Code from a URL should be read first.", "Save it with `torch-repro new`.")
    for name in ("env", "data", "command"):
        if isinstance(keywords.get(name), str):
            raise InputError(f"{name} is a string.", "Give a list.")
    given = {**keywords, "arguments": arguments, "env": list(keywords.get("env", ()))}
    given["data"] = [os.fspath(data) for data in keywords.get("data", ())]
    if "command" in keywords:
        given |= {"project": arguments[0], "arguments": keywords["command"]}
    return make_options(given | more)


def _convert(value: object, kind: type[_T]) -> _T:
    return msgspec.convert(msgspec.to_builtins(value, enc_hook=str), kind)
