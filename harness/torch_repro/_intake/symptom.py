"""Match one run of a report's script with what the report quotes, to find what the bug is."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum, auto

from msgspec import structs

from torch_repro._common.text import as_pattern, shorten
from torch_repro._intake.checks import ends_in_check
from torch_repro._intake.facts import SIGNALS, reported_error
from torch_repro._intake.printed import (
    Output,
    find_mismatch,
    find_nan,
    find_output,
    find_part,
    is_random,
)
from torch_repro._script.repro import Repro, Shown
from torch_repro._verdict.bug import TELLING_WORDS, Bug, on_one_line
from torch_repro._verdict.outcome import Ending, Outcome, normalise
from torch_repro._verdict.privacy import may_read_data
from torch_repro._verdict.verdict import Evidence, Verdict

_COMPARED_WORDS = 12
"""Reports often cut a long message short, so only its start is looked for."""
_INTERNAL_ASSERT = "INTERNAL ASSERT FAILED"
_TRIALS_IF_RANDOM = 3
MEMORY_FAULTS = ("SIGSEGV", "SIGABRT", "SIGBUS")
"""One bad access ends in any of these, depending on what lies in memory."""
_HANG = re.compile(r"(?i)\b(hang(s|ing)?\b|deadlock|freezes|stuck|infinite loop|never return)")
_WARNING = re.compile(r"\b\w*Warning: +(\S.*)")
_IDENTIFIER = re.compile(r"\w*_\w*|\w+(?=\(\))|[A-Z][a-z]+[A-Z]\w+")


class Match(IntEnum):
    """These are the ways in which a run can agree with a report, the surest first."""

    ERROR = auto()
    CHECK = auto()
    OUTPUT = auto()
    WARNING = auto()
    # These three count only if other runs bear them out.
    PART = auto()
    NAN = auto()
    COMPARISON = auto()
    # These count only on a release that is said to have the bug.
    REWORDED = auto()
    UNQUOTED = auto()


@dataclass(frozen=True)
class Symptom:
    match: Match
    repro: Repro  # its header makes this symptom the bug
    quote: str = ""  # these are the report's own words for it
    is_contested: bool = False  # the report may give this output as the right one

    @property
    def is_sure(self) -> bool:
        return self.match <= Match.WARNING

    def overlaps(self, other: "Symptom") -> bool:
        """Tell whether one quote has all the lines of the other, so that both are one symptom."""
        ours, theirs = ({*filter(None, each.quote.split(" / "))} for each in (self, other))
        return ours <= theirs or theirs <= ours


_SENTENCES = {
    Match.ERROR: "{torch} gives the reported error: {quote}",
    Match.CHECK: "The script's own check fails on {torch}, which is taken as the bug.",
    Match.OUTPUT: "{torch} prints the reported output: {quote}",
    Match.WARNING: "{torch} gives the reported warning: {quote}",
    Match.PART: "{torch} prints what the report describes: {quote}",
    Match.NAN: "{torch} prints a value that is not finite, as reported: {quote}",
    Match.COMPARISON: "On {torch}, a comparison in the script prints: {quote}",
    Match.REWORDED: "{torch} gives another form of the reported error, which is: {quote}",
    Match.UNQUOTED: "The script fails on {torch}. The report does not quote that failure.",
}
_SHOWN: dict[Match, Shown] = {
    Match.OUTPUT: "output",
    Match.WARNING: "warning",
    Match.PART: "output",
    Match.NAN: "output",
    Match.COMPARISON: "mismatch",
    Match.UNQUOTED: "unquoted",
}
_FINDERS = {Match.PART: find_part, Match.NAN: find_nan, Match.COMPARISON: find_mismatch}


def find_symptoms(repro: Repro, run: Outcome) -> list[Symptom]:
    """List what a run has in common with its report. Two symptoms come from two passages."""
    bug = Bug.of(repro)
    outcome = bug.read(run)
    if bug.has_signature:
        return [Symptom(Match.ERROR, repro)] if bug.judge(outcome) is Verdict.REPRODUCED else []
    quotes = repro.about.quotes or ()
    # A script that was written for a GPU may only be slow without one.
    may_hang = outcome.ending is Ending.TIMED_OUT and not (bug.stand_in or run.emulation)
    if may_hang and any(map(_HANG.search, quotes)):
        return [_symptom(Match.ERROR, repro, run, "it hangs", expect_hang=True)]
    failure = _failure(repro, outcome)
    found = [failure] if failure else []
    if run.emulation or ends_in_check(repro.tree) or (failure and failure.match is Match.CHECK):
        return found
    if failure and outcome.ending is Ending.PRINTED:
        # An error that the script prints may be the right half of a comparison.
        whole = _printed(repro, run, quotes) if "\n" in run.stdout.strip() else None
        if whole and whole.match is Match.OUTPUT:
            return [replace(whole, match=Match.ERROR)]
    # What stands beside an error is only its log, whether or not the error came.
    if failure and failure.match is Match.ERROR:
        error = on_one_line(failure.quote.partition(": ")[2] or failure.quote)
        quotes = tuple(quote for quote in quotes if error not in on_one_line(quote))
    elif not reported_error(run.stdout):
        quotes = tuple(quote for quote in quotes if not reported_error(quote))
    has_run = bug.evidence(run) in (Evidence.PASSED, Evidence.FAILED)
    if has_run and (printed := _printed(repro, run, quotes)):
        found.append(printed)
    # The lines that these find are not the report's own, so they could hold the user's data.
    if outcome.passed and not (found or repro.about.error or may_read_data(repro, [run])):
        for match, find in _FINDERS.items():
            if output := find(repro, run, quotes):
                found.append(_as_symptom(match, repro, run, output))
    return sorted(found, key=lambda symptom: symptom.match)


def _failure(repro: Repro, outcome: Outcome) -> Symptom | None:
    bug, reported = Bug.of(repro), repro.about.error
    if outcome.ending is Ending.SKIPPED or not bug.evidence(outcome).is_failure:
        return None
    if reported and bug.accepts(outcome):
        return _symptom(Match.ERROR, repro, outcome, reported, error=reported)
    words = _start_of_error(outcome)
    if _is_quoted(words, repro.about.quotes or ()):
        quote = _as_reported(words, repro, outcome)
        return _symptom(Match.ERROR, repro, outcome, quote, error=quote)
    message = reported.partition(": ")[2].split()[:_COMPARED_WORDS]
    if len(message) > TELLING_WORDS and on_one_line(" ".join(message)) in on_one_line(outcome.text):
        # Releases wrap one error in different exceptions.
        return _symptom(Match.ERROR, repro, outcome, reported, error=_public_error(repro, outcome))
    if bug.evidence(outcome) is not Evidence.FAILED or bug.stand_in:
        return None
    error = _public_error(repro, outcome)
    if outcome.failed_check and (not reported or reported.startswith(outcome.name)):
        return _symptom(Match.CHECK, repro, outcome, error=error)
    if reported and _is_rewording(outcome, reported):
        return _symptom(Match.REWORDED, repro, outcome, reported, error=error)
    return _symptom(Match.UNQUOTED, repro, outcome, error=error)


def _printed(repro: Repro, run: Outcome, quotes: Sequence[str]) -> Symptom | None:
    if output := find_output(repro, run, quotes):
        errors, error = run.printed_errors, ""
        if errors and output.quote.count(" / ") < sum(e.message.count("\n") + 1 for e in errors):
            # The output holds only errors, and a release that rewords them has fixed nothing.
            error = ", ".join(each.name for each in errors)
        return _as_symptom(Match.OUTPUT, repro, run, output, error)
    # A log may hold a warning by the way. It is the bug only if the author speaks of a warning.
    prose = _WARNING.sub("", "\n".join(quotes)).replace("warnings.warn", "").lower()
    if run.stdout.strip() and "warn" not in prose:
        return None
    for message in _WARNING.findall(run.stderr):
        sentence = message.partition(" (Triggered")[0].partition(". ")[0].partition("; ")[0]
        start = " ".join(sentence.split()[:_COMPARED_WORDS]).rstrip(".")
        if _is_quoted(f"Warning: {start}", quotes):
            warning = Output(as_pattern(start), _as_reported(start, repro, run))
            return _as_symptom(Match.WARNING, repro, run, warning)
    return None


def _as_symptom(
    match: Match, repro: Repro, run: Outcome, output: Output, error: str = ""
) -> Symptom:
    # The script may go on to an error, as a contrast. A run that gets there has passed the output.
    intended = "" if run.passed else _public_error(repro, run)
    header: dict[str, object] = {
        "expect_output": output.pattern,
        "error": error,
        "intended_error": intended,
    }
    if match in (Match.NAN, Match.COMPARISON) and is_random(repro) and "seed" not in repro.source:
        header["repeat"] = max(repro.about.repeat, _TRIALS_IF_RANDOM)
    symptom = _symptom(match, repro, run, output.quote, **header)
    return replace(symptom, is_contested=output.is_contested)


def _symptom(
    match: Match, repro: Repro, outcome: Outcome, quote: str = "", **header: object
) -> Symptom:
    about = structs.replace(repro.about, quotes=None, seen_on=outcome.torch, **header)
    # A script that catches errors also ends well if it meets another, so that is not called a fix.
    shown = _SHOWN.get(match, "error" if outcome.ending is Ending.PRINTED else "failure")
    if (
        match is Match.ERROR
        and outcome.ending is Ending.RAISED
        and _INTERNAL_ASSERT in outcome.text
    ):
        # A fix often turns such an assertion into a proper error of the same type and place.
        about, shown = structs.replace(about, expect=_INTERNAL_ASSERT), "assertion"
    elif outcome.ending is Ending.SIGNALLED and outcome.name in MEMORY_FAULTS:
        about = structs.replace(about, expect="|".join(MEMORY_FAULTS))
    sentence = _SENTENCES[match].format(torch=f"torch {outcome.torch}", quote=shorten(quote, 300))
    return Symptom(match, replace(repro, about=about, shown=shown, match=sentence), quote)


def _public_error(repro: Repro, outcome: Outcome) -> str:
    """A comment shows the header, so only the type is kept of an error that may quote data."""
    return outcome.name if may_read_data(repro, [outcome]) else _start_of_error(outcome)


def _as_reported(words: str, repro: Repro, outcome: Outcome) -> str:
    """The report has these words, but their paths and numbers may come from the user's data."""
    return normalise(words) if may_read_data(repro, [outcome]) else words


def _start_of_error(outcome: Outcome) -> str:
    """Return the type and first words of the error, or of the inner one that it wraps."""
    error = outcome.headline.rpartition(" … ")[2]
    return " ".join(error.split()[: 1 + _COMPARED_WORDS]).rstrip(".…")


def _is_quoted(error: str, quotes: Sequence[str]) -> bool:
    kind, _, message = error.partition(": ")
    wanted = message if len(message.split()) >= TELLING_WORDS else error
    is_only_a_type = not message and kind not in SIGNALS  # the prose may name a type for any reason
    return not is_only_a_type and on_one_line(wanted) in on_one_line(" | ".join(quotes))


def _is_rewording(outcome: Outcome, reported: str) -> bool:
    """Tell whether both are crashes, or are errors of one type about the same thing."""
    if outcome.ending is Ending.SIGNALLED:
        return reported in SIGNALS
    kind, _, message = reported.partition(": ")
    if kind.rpartition(".")[2] != outcome.name.rpartition(".")[2]:
        return False
    ours = outcome.headline.partition(": ")[2]
    shares_a_name = set(_IDENTIFIER.findall(message)) & set(_IDENTIFIER.findall(ours))
    shared_words = set(message.split()) & set(ours.split())
    return bool(shares_a_name) or 2 * len(shared_words) >= len(set(message.split()))
