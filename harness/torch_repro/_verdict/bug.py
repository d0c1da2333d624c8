"""Describe the bug that is looked for, and decide whether an outcome shows it."""

import re
import shlex
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from functools import lru_cache

from torch_repro._common.text import as_pattern
from torch_repro._script.header import About
from torch_repro._script.options import DeclaredInputs
from torch_repro._script.repro import NO_SYMPTOM, Repro, Shown
from torch_repro._verdict.emulation import skip_doubtful_failure, skip_pass_if_kernels_matter
from torch_repro._verdict.outcome import Ending, Inconclusive, Outcome, is_cut_short, normalise
from torch_repro._verdict.verdict import Evidence, Verdict, evidence_of

CRASH_TRIALS = 3
"""A crash may come by chance, so a release at its boundary runs this many times."""
FLAKY_CRASH_TRIALS = 10
"""This count applies once some release has both failed and passed."""
_SIMILAR_ENOUGH = 0.8
TELLING_WORDS = 3
"""A message of fewer words may stand in a text by chance."""
_IN_BRACKETS = re.compile(r"\[[^][]*\]|\([^()]*\)|\{[^{}]*\}")
_WARNING_WITH_SOURCE = re.compile(r"^(.*:\d+: \w*Warning: (?:.*\n){1,50}?)  \S.*$", re.MULTILINE)
_CRASHES = ("SIGSEGV", "SIGFPE", "SIGBUS", "SIGABRT")
_WORKER_CRASHES = ("killed by signal", "with signal SIG", "exited unexpectedly")


@dataclass(frozen=True)
class Bug:
    """A bug has at most one signature, which is `pattern`, `output` or `hang`."""

    pattern: re.Pattern[str] | None = None
    output: re.Pattern[str] | None = None
    hang: bool = False
    reported: str = ""  # this error picks the reference failure, and rewordings of it count too
    # `quoted` equals `reported`, but stays when a command clears that to accept any failure.
    quoted: str = ""
    repeat: int = 1
    stand_in: bool = False  # the CPU stands in for CUDA, so BFloat16 also matches Half
    intended_error: str = ""
    shown: Shown = "failure"
    test: str = ""  # only this test of a pytest run counts
    declared: DeclaredInputs = field(default_factory=DeclaredInputs)

    @classmethod
    def from_header(cls, about: About) -> "Bug":
        return cls(
            pattern=re.compile(about.expect) if about.expect else None,
            output=re.compile(about.expect_output, re.MULTILINE) if about.expect_output else None,
            hang=about.expect_hang,
            reported=about.error.strip(),
            quoted=about.error.strip(),
            repeat=about.repeat,
            stand_in=about.stand_in,
            intended_error=about.intended_error,
        )

    @classmethod
    def of(cls, repro: Repro) -> "Bug":
        bug = cls.from_header(repro.about)
        return replace(bug, declared=repro.declared, shown=repro.shown, test=repro.test)

    @property
    def has_signature(self) -> bool:
        return bool(self.pattern or self.output or self.hang)

    @property
    def key(self) -> tuple[object, ...]:
        """These values decide how outcomes are read, and so are in the key of a stored blame."""
        patterns = [pattern and pattern.pattern for pattern in (self.pattern, self.output)]
        return *patterns, self.hang, self.reported, self.quoted, self.repeat, self.stand_in

    def read(self, outcome: Outcome, test: str | None = None) -> Outcome:
        """Interpret a run, or one of its tests, in the light of this bug.

        An expected hang or output becomes the ending, and a run that proves nothing is skipped.
        """
        outcome = self.read_ending(outcome, test)
        if outcome.emulation and self.evidence(outcome) is Evidence.FAILED:
            return skip_doubtful_failure(outcome, outcome.emulation, self.names(outcome))
        if outcome.emulation and outcome.passed:
            return skip_pass_if_kernels_matter(
                outcome, self.pattern.pattern if self.pattern else self.quoted
            )
        if outcome.passed and self.shown in ("nothing", "gpu"):
            message = "it ran to its end, and nothing says what a right result is"
            reason = Inconclusive.NO_CHECK
            return replace(outcome, ending=Ending.SKIPPED, message=message, inconclusive=reason)
        if outcome.passed and self.shown == "elusive":
            message = "it did not crash, which proves nothing, since the reported release did not"
            return replace(outcome, ending=Ending.SKIPPED, message=message)
        return outcome

    def read_ending(self, outcome: Outcome, test: str | None) -> Outcome:
        """Do what `read` does, but leave out the rules for an emulated GPU."""
        test = self.test or test or _deciding_test(outcome)
        if test:
            outcome = outcome.for_test(test)
        if self.hang and outcome.ending is Ending.TIMED_OUT:
            return replace(outcome, ending=Ending.HUNG, name="hung", next_step="")
        if outcome.passed and not outcome.tests:
            outcome = self._read_printed_errors(outcome)
        if self.output and self.evidence(outcome) in (Evidence.PASSED, Evidence.FAILED):
            return self._read_output(outcome, self.output)
        return outcome

    def evidence(self, outcome: Outcome) -> Evidence:
        return evidence_of(outcome, self.pattern)

    def accepts(self, outcome: Outcome) -> bool:
        """Tell whether an outcome is a failure that could be the one that the user means."""
        if not self.evidence(outcome).is_failure or outcome.ending is Ending.SKIPPED:
            return False
        if self.output or self.hang:
            return outcome.ending in (Ending.PRINTED, Ending.HUNG)
        if self.pattern:
            return any(self.pattern.search(text) for text in self._texts(outcome))
        if not self.reported:
            return self.shown not in NO_SYMPTOM
        return self.is_reported(outcome) or self._resembles_report(outcome)

    def names(self, outcome: Outcome) -> bool:
        """Tell whether the user's pattern, or the header's or report's error, names a failure."""
        return bool(self.pattern or self.quoted) and replace(self, reported=self.quoted).accepts(
            outcome
        )

    def matches(self, outcome: Outcome, reference: Outcome) -> bool:
        """Tell whether an outcome shows this bug, given the failure that defines it."""
        if self.has_signature:
            return self.accepts(outcome)
        return self.same_failure(outcome, reference)

    def same_failure(self, one: Outcome, other: Outcome) -> bool:
        """Tell whether two runs end in one signal, or in one exception type from one place."""
        if one.statements and one.call and other.call and one.call != other.call:
            return False
        return self.evidence(one) is self.evidence(other) and _place(one) == _place(other)

    def judge(self, outcome: Outcome) -> Verdict:
        """Give the verdict of a run when there is no other release to compare it with."""
        evidence = self.evidence(outcome)
        if evidence is Evidence.FAILED and self.accepts(outcome):
            return Verdict.REPRODUCED
        return evidence.default_verdict

    @property
    def is_crash(self) -> bool:
        """Tell whether the bug is a crash with a signal."""
        return bool(self.pattern or self.reported) and any(
            self.accepts(Outcome(Ending.SIGNALLED, name)) for name in _CRASHES
        )

    def is_ordinary_error(self, outcome: Outcome) -> bool:
        """Tell whether a library raised. The script's check and a worker's crash do not count."""
        if outcome.ending is not Ending.RAISED or self.evidence(outcome) is not Evidence.FAILED:
            return False
        return not outcome.failed_check and not any(w in outcome.text for w in _WORKER_CRASHES)

    def is_reported(self, outcome: Outcome) -> bool:
        if not self.reported:
            return False
        reported = on_one_line(self.reported).rstrip(".")
        return any(reported in on_one_line(text) for text in self._texts(outcome))

    def _resembles_report(self, outcome: Outcome) -> bool:
        """Compare loosely, since reports come from other systems and are often cut short."""
        reported_type, *reported_words = _without_details(self.reported).split()
        for line in outcome.headline.removeprefix(f"{outcome.test}: ").split(" … "):
            own_type, _, message = _without_details(line).partition(" ")
            ours = message.split()[: len(reported_words)]
            theirs = reported_words[: len(ours)]
            if (
                ours
                and _unqualified(own_type) == _unqualified(reported_type)
                and _operators(ours) == _operators(theirs)
                and SequenceMatcher(None, theirs, ours, autojunk=False).ratio() >= _SIMILAR_ENOUGH
            ):
                return True
        return False

    def _read_printed_errors(self, outcome: Outcome) -> Outcome:
        """Change the ending of a pass if the script caught an error, and printed it."""
        caught = outcome.caught
        lacks_api = caught and evidence_of(caught) is Evidence.MISSING_API
        reported = self.reported or self.quoted
        if not lacks_api and self._prints(reported, outcome):
            return replace(outcome, ending=Ending.PRINTED, name="printed", message=reported)
        if not lacks_api and (reworded := self._printed_rewording(reported, outcome)):
            message = f"it prints a similar error, which may be the same bug: {reworded}"
            return replace(outcome, ending=Ending.SKIPPED, message=message)
        if not caught or (self.output and not lacks_api):  # only the user's pattern counts then
            return outcome
        error = caught.text.partition("\n")[0]
        flag = f"--expect-output {shlex.quote(as_pattern(error))}"
        return replace(
            outcome,
            ending=Ending.SKIPPED,
            message=f"it printed an error and went on: {error}",
            cause=error,
            origin="api" if lacks_api else "",
            next_step=f"If that error is the bug, add {flag}. If it is harmless, do not print it.",
        )

    def _prints(self, error: str, outcome: Outcome) -> bool:
        """Tell whether the script caught this error, and printed it."""
        message = error.partition(": ")[2].rstrip(".")
        if self.has_signature or len(message.split()) < TELLING_WORDS:
            return False
        printed = self.declared.reveal(f"{outcome.stdout}\n{outcome.stderr}")
        return on_one_line(message) in on_one_line(printed)

    def _printed_rewording(self, error: str, outcome: Outcome) -> str:
        """Return a message that the script caught and printed, with half of this error's words."""
        words = set(error.partition(": ")[2].split())
        if self.has_signature or len(words) < TELLING_WORDS:
            return ""
        lines = (each.message.partition("\n")[0] for each in outcome.printed_errors)
        return next((x for x in lines if 2 * len(words & {*x.split()}) >= len(words)), "")

    def _read_output(self, outcome: Outcome, pattern: re.Pattern[str]) -> Outcome:
        # Tracebacks and warnings quote the script, which may hold the words that it would print.
        stderr = outcome.stderr
        if outcome.ending is Ending.RAISED:
            stderr = stderr.rpartition("Traceback (most recent call last)")[0]
        for stream in (outcome.stdout, _WARNING_WITH_SOURCE.sub(r"\1", stderr)):
            text = self.declared.reveal(stream)
            if text and (match := pattern.search(text)):
                line_start = text.rfind("\n", 0, match.start()) + 1
                line = self.declared.redact(text[line_start:].partition("\n")[0])
                return replace(outcome, ending=Ending.PRINTED, name="printed", message=line)
        errors = outcome.printed_errors
        if outcome.passed and errors and self.quoted == ", ".join(error.name for error in errors):
            message = f"it prints its {errors[-1].name} in other words, which may be the same bug"
            return replace(outcome, ending=Ending.SKIPPED, message=message)
        if self.intended_error and Bug(reported=self.intended_error).accepts(outcome):
            outcome = replace(outcome, ending=Ending.EXITED, status=0, name="", message="")
        if outcome.passed and is_cut_short(outcome.stdout + outcome.stderr):
            message = "it printed more than is kept"
            step = "Make the script print less."
            return replace(outcome, ending=Ending.OVERFLOWED, message=message, next_step=step)
        return outcome

    def _texts(self, outcome: Outcome) -> list[str]:
        """List the texts that a pattern is searched in, with the user's secrets put back."""
        texts = [self.declared.reveal(outcome.text)]
        if self.stand_in:
            texts.append(texts[0].replace("BFloat16", "Half").replace("bfloat16", "float16"))
        if outcome.test:
            texts.append(outcome.test)
        return texts


def _deciding_test(run: Outcome) -> str | None:
    """Choose the test whose outcome stands for a pytest run.

    Return None if some tests passed and the rest were skipped.
    """
    failed = [name for name, test in run.tests.items() if evidence_of(test) is Evidence.FAILED]
    stopped = [name for name, t in run.tests.items() if not t.passed and t.name != "skipped"]
    candidates = failed + stopped
    if not any(test.passed for test in run.tests.values()):
        candidates += run.tests
    return candidates[0] if candidates else None


@lru_cache(maxsize=32)  # one long log is compared with every error in the table
def on_one_line(text: str) -> str:
    return normalise(" ".join(text.split()))


def _place(outcome: Outcome) -> tuple[str, tuple[int, ...], str]:
    return _unqualified(outcome.name) or outcome.text, outcome.statements, outcome.test


def _without_details(error: str) -> str:
    """Remove what is in brackets, since releases print values and types differently."""
    return _IN_BRACKETS.sub("()", error)


def _unqualified(exception_type: str) -> str:
    return exception_type.rpartition(".")[2]


def _operators(words: list[str]) -> list[str]:
    """Return the names of kernels, which torch puts in double quotes."""
    return [word for word in words if word.startswith('"')]
