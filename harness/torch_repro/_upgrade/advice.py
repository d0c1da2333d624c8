"""Find a next step for a symptom: a pair that passes, a tested workaround, or torch's own words."""

import re
from collections.abc import Iterator

from packaging.utils import canonicalize_name

from torch_repro._boundary.pairs import WorkingPair
from torch_repro._common.text import shorten
from torch_repro._intake.names import PACKAGES
from torch_repro._known.known import Entry, lookalikes
from torch_repro._upgrade.packages import Choice
from torch_repro._upgrade.symptoms import Error
from torch_repro._upgrade.trial import Trial

_MOST_PACKAGES = 2
_LONGEST_MESSAGE = 4000
_END_OF_SENTENCE = re.compile(r"(?<=[a-z)`'\"]{2}[.!])\s+|(?<=\d\.)\s+(?=[A-Z])|\n")
# torch often gives the old and the new code on lines of their own, as parts of one sentence.
_BREAK_IN_SENTENCE = re.compile(r"(?:(?<=:)|(?<=\bwith))\s*\n\s*|\s*\n\s*(?=should )")
_ADVISES = re.compile(
    r"\b(please|instead|migrate|switch to|consider|in favou?r of|replaced? (by|with))\b|^use\b",
    re.I,
)


def advice_in(message: str) -> str:
    """Pick the sentence of a warning or an error that says what to do."""
    joined = _BREAK_IN_SENTENCE.sub(" ", message[:_LONGEST_MESSAGE])
    sentences = (sentence.strip(" .") for sentence in _END_OF_SENTENCE.split(joined))
    advice = next(filter(_ADVISES.search, sentences), "")
    return advice and shorten(advice, 300) + "."


def known_row(trial: Trial, error: Error) -> Entry | None:
    """Find a published row with this error, whose workaround has passed in a real run."""
    runs = (run for run in trial.runs.values() if error.is_in(run) or run.ending(error.test).passed)
    rows = lookalikes((run.ending(error.test) for run in runs), trial.session.device)
    return next((row for row in rows if row.workaround_works_on), None)


def passing_pair(trial: Trial, error: Error) -> WorkingPair | None:
    """If the error came through a dependency, look for a version of it that gets past."""
    target = trial.releases[-1]
    for name in list(_dependencies_below(trial, error))[:_MOST_PACKAGES]:
        for spec in trial.packages.with_newer(target, name):
            version = trial.packages.versions(spec)[name]
            run = trial.run_with(Choice(spec), f"with {name} {version}")
            if run.ending(error.test).passed:
                return WorkingPair(torch=str(target), package=name, version=str(version))
    return None


def _dependencies_below(trial: Trial, error: Error) -> Iterator[str]:
    """Yield the packages that ran below the user's line, first the one that raised."""
    outcome = trial.newest_with(error).outcome
    failure = outcome.tests.get(error.test, outcome)
    below = failure.facts.error.packages if failure.facts and failure.facts.error else set()
    installed = trial.packages.versions(trial.first.choice.spec)
    for module in dict.fromkeys([failure.raised_in.partition(".")[0], *sorted(below)]):
        name = canonicalize_name(PACKAGES.get(module, module))
        if name in installed and name not in ("typing-extensions", "pytest", "pluggy"):
            yield name
