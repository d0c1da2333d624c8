"""Find the rows that have an error. The site's search.js does the same in a browser."""

from collections.abc import Iterable, Sequence
from enum import IntEnum, auto

from torch_repro._results.cell import anonymise
from torch_repro._results.table import ReproRow
from torch_repro._script.header import Device
from torch_repro._verdict.bug import Bug
from torch_repro._verdict.outcome import Ending, Outcome, normalise

_FEWEST_WORDS = 3
"""An error with fewer words, such as a bare AssertionError, matches unrelated failures."""
_PYTHONS_OWN = ("AttributeError", "IndexError", "KeyError")
"""Any code may raise these in the same words, such as "list index out of range"."""


class Fit(IntEnum):
    """How well a row fits what was pasted. Only the rows that fit best are given."""

    NONE = auto()
    SIMILAR = auto()  # a rewording, or other types and sizes
    PART = auto()  # the error's line, a piece of its message, or keywords
    DETAIL = auto()  # all the lines of a message that has several
    NAME = auto()


def search(rows: Iterable[ReproRow], text: str, error: str) -> tuple[list[ReproRow], Fit]:
    """The closest rows come first. `error` is the error line or the signal in `text`, if any."""
    pasted, error = _as_published(text), anonymise(error, ())
    sought = error if _is_clue(error) else pasted.text
    bug = Bug(reported=sought) if any(map(str.isalpha, normalise(sought))) else None
    found, fit = _best([(row, _fit_of_text(row, text, pasted, error, bug)) for row in rows])
    return sorted(found, key=lambda row: -_lines_in_common(row, pasted)), fit


def lookalikes(
    rows: Iterable[ReproRow], outcomes: Sequence[Outcome], device: Device
) -> list[ReproRow]:
    """Return the rows whose error a script gave, unless the two disagree on some release."""
    failures = {own.text: _as_published(own.text) for own in outcomes if own.text}
    fits = []
    for row in rows:
        if _may_fit(row, failures.values()):
            by_text = {text: _fit_of_failure(row, failure) for text, failure in failures.items()}
            alike = [own for own in outcomes if by_text.get(own.text, Fit.NONE) > Fit.NONE]
            alike = [own for own in alike if _may_share_origin(row, own)]
            if alike and _agrees(row, device, alike, (own for own in outcomes if own.passed)):
                fits.append((row, max(by_text.values())))
    return _best(fits)[0]


def _as_published(text: str) -> Outcome:
    """Remove paths and addresses from the text, as they were removed from the cells."""
    return Outcome(Ending.RAISED, message=anonymise(text, ()))


def _best(fits: Sequence[tuple[ReproRow, Fit]]) -> tuple[list[ReproRow], Fit]:
    best = max((fit for _, fit in fits), default=Fit.NONE)
    return [row for row, fit in fits if fit is best and fit > Fit.NONE], best


def _is_clue(error: str) -> bool:
    """Whether an error has a message or is a signal. A type alone would match too many rows."""
    return ": " in error or error.startswith("SIG")


def _fit_of_text(row: ReproRow, text: str, pasted: Outcome, error: str, bug: Bug | None) -> Fit:
    if text.strip() == row.name:
        return Fit.NAME
    if (fit := _fit_of_failure(row, pasted)) > Fit.NONE:
        return fit
    if error in row.errors or _has_words(row, text):
        return Fit.PART
    if not bug:
        return Fit.NONE
    failures = [_as_published(row.about.error), *row.failures]
    if any(map(bug.is_reported, failures)):
        return Fit.PART
    return Fit.SIMILAR if _is_clue(error) and any(map(bug.accepts, failures)) else Fit.NONE


def _fit_of_failure(row: ReproRow, failure: Outcome) -> Fit:
    if not _quotes(failure, map(_innermost, row.errors)):
        return Fit.NONE
    long_messages = (own.text for own in row.failures if "\n" in own.text.strip())
    return Fit.DETAIL if _quotes(failure, long_messages) else Fit.PART


def _lines_in_common(row: ReproRow, failure: Outcome) -> int:
    messages = (own.text.splitlines() for own in row.failures)
    return max((sum(_quotes(failure, [line]) for line in lines) for lines in messages), default=0)


def _may_share_origin(row: ReproRow, failure: Outcome) -> bool:
    """An IndexError in the script's own code does not match a row's IndexError inside torch."""
    if failure.name not in _PYTHONS_OWN:
        return True
    return any(own.in_script == failure.in_script for own in row.failures)


def _may_fit(row: ReproRow, failures: Iterable[Outcome]) -> bool:
    """This quick test on the raw cells rules out most rows, which then need not be judged."""
    worded = (cell for cell in row.file.cells if cell.ending in (Ending.RAISED, Ending.PRINTED))
    cells = {(cell.name, cell.message): cell for cell in worded}
    errors = {row.about.error, *(_innermost(cell.outcome.headline) for cell in cells.values())}
    return any(_quotes(failure, errors) for failure in failures)


def _quotes(failure: Outcome, errors: Iterable[str]) -> bool:
    specific = (error for error in errors if len(error.split()) >= _FEWEST_WORDS)
    return any(Bug(reported=error).is_reported(failure) for error in specific)


def _innermost(headline: str) -> str:
    """Drop the text of a wrapper such as TorchScript, which is the same for every error."""
    return headline.rpartition(" … ")[2].removesuffix("…")


def _has_words(row: ReproRow, text: str) -> bool:
    own = " ".join([row.name, row.title, row.about.source, row.about.cause, *row.errors]).casefold()
    return len(text) <= len(own) and all(word in own for word in text.casefold().split())


def _agrees(
    row: ReproRow, device: Device, alike: Iterable[Outcome], passes: Iterable[Outcome]
) -> bool:
    history = row.on(device).history
    failing = {outcome.torch for outcome in alike}
    # A bisect of another package passes and fails on one torch.
    passing = {outcome.torch for outcome in passes} - failing
    return failing.isdisjoint(map(str, history.passes)) and passing.isdisjoint(
        map(str, history.reproduced)
    )
