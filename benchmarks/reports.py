"""Score `bisect` on public reports, as posted, against the truths in reports.toml."""

import shlex
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from enum import StrEnum
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from packaging.version import Version
from typer import Abort, Argument, BadParameter, Option

_INTERRUPTED = 130

Label = Literal["bug", "no_bug", "cannot_tell", "debatable"]


class Score(StrEnum):
    RIGHT = "right"
    NO_ANSWER = "no answer"
    FALSE = "false statement"
    CANNOT_RUN = "cannot run here"
    """The report cannot run here, and the answer rightly claims no window."""


class Report(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One entry of reports.toml, whose first lines explain the fields."""

    address: str
    set: Literal["dev", "aside", "second", "third", "fourth", "fifth"]
    kind: str
    truth: Literal["shows", "does not show", "needs a GPU", "cannot run here", "not established"]
    ranges: dict[Label, list[tuple[str, str]]] = {}
    host_side: bool = False

    @property
    def name(self) -> str:
        owner, repository, _, number = self.address.split("/")[-4:]
        return f"{owner}-{repository}-{number}"


class Corpus(msgspec.Struct, frozen=True):
    releases: list[str]
    reports: list[Report]

    def labels(self, report: Report) -> dict[str, Label]:
        """Give the label of each release, from the oldest to the newest."""
        return {
            release: label
            for release in self.releases
            for label, ranges in report.ranges.items()
            if any(_is_within(release, first, last) for first, last in ranges)
        }


class Window(msgspec.Struct, frozen=True):
    first_bad: str
    last_bad: str
    last_good: str | None = None
    fixed_in: str | None = None
    raises_from: str | None = None


class Probe(msgspec.Struct, frozen=True):
    torch: str | None
    verdict: str


class Answer(msgspec.Struct, frozen=True):
    """The part of the tool's JSON that is scored. A refusal has only `error`."""

    summary: str = ""
    error: str = ""
    device: str = ""
    windows: list[Window] = []
    probes: list[Probe] = []
    inferred: dict[str, str] = {}


def reports(
    folder: Annotated[Path, Argument(exists=True, help="Reports, as OWNER-REPO-NUMBER.md.")],
    answers: Annotated[Path, Argument(help="Answers are kept here. Delete one to run it again.")],
    only: Annotated[list[str] | None, Option(help="Take the files with this in the name.")] = None,
    command: Annotated[str | None, Option(help="The tool, if not this Python's.")] = None,
    run: Annotated[bool, Option(help="Run the reports that have no kept answer.")] = True,
) -> None:
    """Bisect each report with no hint or edit, and compare the answer with its truth."""
    corpus, tool = load_corpus(), _tool(command)
    known = {report.name: report for report in corpus.reports if report.truth != "not established"}
    answers.mkdir(parents=True, exist_ok=True)
    totals: Counter[Score] = Counter()
    for file in sorted(folder.glob("*.md")):
        if only and not any(part in file.name for part in only):
            continue
        kept = answers / f"{file.stem}.json"
        if file.stem not in known or not (run or kept.exists()):
            print(f"{file.stem}: skipped, with no {'answer' if file.stem in known else 'truth'}")
            continue
        if not kept.exists():
            _bisect(tool, file, kept)
        result, text = _score_kept(corpus, known[file.stem], kept)
        totals[result] += 1
        print(f"{file.stem}: {result}. {text}", flush=True)
    print("\n" + ", ".join(f"{result}: {totals[result]}" for result in Score))
    right, apart = totals[Score.RIGHT], totals[Score.CANNOT_RUN]
    print(
        f"Right: {right} of {totals.total() - apart}, or {right + apart} of {totals.total()} "
        "with those that cannot run here and got no window."
    )


def load_corpus() -> Corpus:
    return msgspec.toml.decode(Path(__file__).with_suffix(".toml").read_bytes(), type=Corpus)


def score(report: Report, labels: Mapping[str, Label], answer: Answer) -> tuple[Score, str]:
    """Class an answer, and say what is wrong with it."""
    if report.truth in ("needs a GPU", "cannot run here"):
        if not answer.windows:
            return Score.CANNOT_RUN, ""
        if report.host_side and answer.device == "emulated-cuda":
            return Score.NO_ANSWER, "the emulated GPU's window has no measured truth"
        return Score.FALSE, f"it has a window, but the truth is '{report.truth}'"
    if fault := next(_falsehoods(labels, answer), None):
        return Score.FALSE, fault
    if gap := next(_gaps(labels, answer), None):
        return Score.NO_ANSWER, gap
    return Score.RIGHT, ""


def _falsehoods(labels: Mapping[str, Label], answer: Answer) -> Iterator[str]:
    verdicts = {probe.torch: probe.verdict for probe in answer.probes} | answer.inferred
    edges = {edge for w in answer.windows for edge in (w.first_bad, w.last_bad)}
    beyond = {edge for w in answer.windows for edge in (w.last_good, w.fixed_in, w.raises_from)}
    for release, label in labels.items():
        is_called_bad = verdicts.get(release) == "reproduced" or release in edges
        if label == "bug" and (verdicts.get(release) == "passed" or release in beyond):
            yield f"{release} has the bug"
        elif label == "no_bug" and (is_called_bad or _in_a_window(release, answer)):
            yield f"{release} does not have the bug"
        elif label == "cannot_tell" and is_called_bad:
            yield f"{release} fails for another reason"


def _gaps(labels: Mapping[str, Label], answer: Answer) -> Iterator[str]:
    for release, label in labels.items():
        if label == "bug" and not _in_a_window(release, answer):
            yield f"no window has {release}"
    for older, newer in pairwise(labels):
        for window in answer.windows:
            if window.first_bad == newer and labels[older] == "no_bug" and not window.last_good:
                yield f"it does not say that the bug appeared in {newer}"
            is_fixed = window.fixed_in or window.raises_from
            if window.last_bad == older and labels[newer] == "no_bug" and not is_fixed:
                yield f"it does not say that the bug was fixed in {newer}"


def _in_a_window(release: str, answer: Answer) -> bool:
    return any(_is_within(release, w.first_bad, w.last_bad) for w in answer.windows)


def _is_within(release: str, first: str, last: str) -> bool:
    return Version(first) <= Version(release) <= Version(last)


def _score_kept(corpus: Corpus, report: Report, kept: Path) -> tuple[Score, str]:
    try:
        answer = msgspec.json.decode(kept.read_bytes(), type=Answer)
    except msgspec.DecodeError:
        return Score.NO_ANSWER, f"The tool printed no answer. See {kept.with_suffix('.log')}."
    result, fault = score(report, corpus.labels(report), answer)
    said = " ".join((answer.summary or answer.error).split())
    return result, f"{said} [{fault}]" if fault else said


def _tool(command: str | None) -> list[str]:
    if not command:
        return [sys.executable, "-m", "torch_repro"]
    program, *arguments = shlex.split(command)
    if not (found := shutil.which(program)):
        raise BadParameter(f"{program} is not a program.", param_hint="--command")
    return [str(Path(found).absolute()), *arguments]


def _bisect(tool: list[str], report: Path, kept: Path) -> None:
    """It runs in an empty folder, where there are no results to draw on."""
    with tempfile.TemporaryDirectory() as folder, kept.with_suffix(".log").open("wb") as log:
        done = subprocess.run(
            [*tool, "bisect", str(report.absolute()), "--from", "2.0", "--json"],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
        )
    if done.returncode == _INTERRUPTED:
        raise Abort
    kept.write_bytes(done.stdout)
