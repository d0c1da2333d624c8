"""The calls. They print nothing, and raise ReproError where the command would give an error."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, TypedDict, TypeVar, Unpack

import msgspec

from harness.cli import fields
from harness.core.declared import declare
from harness.core.errors import InputError, explaining_disk_errors
from harness.core.progress import Progress
from harness.core.versions import parse_if_given, parse_version
from harness.jobs.bisect import Bisect, Question
from harness.jobs.run import run_on_release
from harness.jobs.settings import Settings, Subject
from harness.jobs.subject import open_subject
from harness.results.folder import ResultsFolder
from harness.results.table import make_table
from torch_repro._values import Answer, Probe, Row, Window

T = TypeVar("T")
AnyPath = str | os.PathLike[str]


class Options(TypedDict, total=False):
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
    data: Sequence[AnyPath]
    network: bool
    device: Literal["cpu", "cuda"]
    backend: Literal["venv", "docker"]
    channel: Literal["nightly", "test"]
    cuda: str
    timeout: float
    memory: int
    index_url: str
    refresh: bool
    jobs: int


def bisect(
    path: AnyPath,
    *,
    seen_on: str | None = None,
    oldest: str | None = None,
    newest: str | None = None,
    exhaustive: bool = False,
    package: str | None = None,
    torch: str | None = None,
    results: AnyPath | None = None,
    **options: Unpack[Options],
) -> Answer:
    """Find the releases that have the bug of a script or report; with `command`, of a project."""
    subject, settings = _read(path, options)
    question = Question(
        low=parse_if_given(oldest, "oldest"),
        high=parse_if_given(newest, "newest"),
        seen_on=parse_if_given(seen_on, "seen_on"),
        exhaustive=exhaustive,
        results=Path(results) if results else None,
        package=package,
        torch=parse_if_given(torch, "torch"),
    )
    with (
        explaining_disk_errors(),
        open_subject(subject, settings, progress := Progress()) as intake,
    ):
        finding = Bisect(intake.repro, question, settings, progress).search()
    if finding.interrupted:
        raise KeyboardInterrupt
    return _as(Answer, fields.of_finding(finding))


def run(path: AnyPath, torch: str, **options: Unpack[Options]) -> Probe:
    """Run a script or report on one release; with `command`, a project."""
    subject, settings = _read(path, options)
    with (
        explaining_disk_errors(),
        open_subject(subject, settings, progress := Progress()) as intake,
    ):
        done = run_on_release(intake.repro, parse_version(torch, "torch"), settings, progress)
    return _as(list[Probe], fields.of_run(done)["probes"])[0]


def read_results(folder: AnyPath = "results") -> list[Row]:
    """A row for each repro and each kind of device on which it has run."""
    return [
        Row(
            name=row.name,
            title=row.title,
            lane=lane,
            summary=results.summary,
            windows=_as(list[Window], results.history.windows),
            verdicts={str(release): found for release, found in results.history.verdicts.items()},
        )
        for row in make_table(ResultsFolder(Path(folder)).read_existing()).rows
        for lane, results in row.devices.items()
        if results.cells
    ]


def _read(path: AnyPath, options: Options) -> tuple[Subject, Settings]:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    if os.fspath(path).lower().startswith(("http://", "https://")):
        raise InputError("Code from a URL should be read first.", "Save it with `torch-repro new`.")
    if lone := [key for key in ("env", "data", "command") if isinstance(options.get(key), str)]:
        raise InputError(f"{lone[0]} is a string.", "Give a list.")
    given = {key: tuple(v) if isinstance(v, list) else v for key, v in options.items()}
    project = Path(path) if "command" in options else None
    data = [os.fspath(path) for path in options.get("data", ())]
    declared = declare(
        options.get("env", ()), data, options.get("network", False), str(project or "")
    )
    try:
        subject = msgspec.convert(
            given | {"words": options.get("command", [os.fspath(path)])}, Subject
        )
        return replace(subject, project=project, declared=declared), msgspec.convert(
            given, Settings
        )
    except msgspec.ValidationError as error:
        raise InputError(f"An option is wrong: {error}.", "See docs/api.md.") from None


def _as(kind: type[T], value: object) -> T:
    return msgspec.convert(msgspec.to_builtins(value, enc_hook=str), kind)
