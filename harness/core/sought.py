"""The kinds of signature that a bug can have, and how each reads an outcome."""

import re
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher

from harness.core.declared import Declared
from harness.core.header import About
from harness.core.outcome import Ending, Outcome, without_figures
from harness.core.suite import as_a_whole, of_test
from harness.core.verdict import Kind, Verdict, kind_of

_CLOSE_ENOUGH = 0.8
_QUOTED_BY_A_WARNING = re.compile(r"^(.*:\d+: \w*Warning: (?:.*\n)+?)  \S.*$", re.MULTILINE)
_LEFT_OUT = re.compile(r"^\[\d+ bytes left out\]$", re.MULTILINE)


@dataclass(frozen=True)
class Sought:
    """At most one of `pattern`, `output` and `hang` is given, and that one is strict."""

    pattern: re.Pattern[str] | None = None
    output: re.Pattern[str] | None = None
    hang: bool = False
    reported: str = ""
    """An error that picks the reference failure, whose rewordings then count too."""
    repeat: int = 1
    stand_in: bool = False
    """The CPU stands in for CUDA, and so BFloat16 for Half."""
    declared: Declared = field(default_factory=Declared, repr=False)
    """Outcomes are stored without its secrets, and are matched with them."""

    @classmethod
    def of(cls, about: About) -> "Sought":
        return cls(
            re.compile(about.expect) if about.expect else None,
            re.compile(about.expect_output, re.MULTILINE) if about.expect_output else None,
            about.expect_hang,
            about.error.strip(),
            about.repeat,
            about.stand_in,
        )

    @property
    def is_strict(self) -> bool:
        return bool(self.pattern or self.output or self.hang)

    def read(self, outcome: Outcome, test: str | None = None) -> Outcome:
        """The outcome of one test or of all, with a sought hang or output as its ending."""
        outcome = of_test(outcome, test) if test else as_a_whole(outcome)
        if self.hang and outcome.ending is Ending.TIMED_OUT:
            return replace(outcome, ending=Ending.HUNG, name="hung", next_step="")
        if not self.output or self.kind(outcome) not in (Kind.PASSED, Kind.FAILED):
            return outcome
        # Tracebacks and warnings quote the script, which may hold the words that it would print.
        before_failing = outcome.stderr.rpartition("Traceback (most recent call last)")[0]
        stderr = before_failing if outcome.ending is Ending.RAISED else outcome.stderr
        for text in map(
            self.declared.reveal, (outcome.stdout, _QUOTED_BY_A_WARNING.sub(r"\1", stderr))
        ):
            if text and (match := self.output.search(text)):
                lines = text[text.rfind("\n", 0, match.start()) + 1 :].partition("\n")[0]
                return replace(
                    outcome,
                    ending=Ending.PRINTED,
                    name="printed",
                    message=self.declared.redact(lines),
                )
        if outcome.passed and _LEFT_OUT.search(outcome.stdout + outcome.stderr):
            message, step = "it printed more than is kept", "Make the script print less."
            return replace(outcome, ending=Ending.OVERFLOWED, message=message, next_step=step)
        return outcome

    def kind(self, outcome: Outcome) -> Kind:
        return kind_of(outcome, self.pattern)

    def accepts(self, outcome: Outcome) -> bool:
        """Whether a failure could be the one that the user means."""
        if outcome.ending is Ending.SKIPPED:
            return False
        if self.output or self.hang:
            return outcome.ending in (Ending.PRINTED, Ending.HUNG)
        if self.pattern:
            return any(map(self.pattern.search, self._spellings(outcome)))
        return not self.reported or self.is_reported(outcome) or self._resembles(outcome)

    def is_reported(self, outcome: Outcome) -> bool:
        reported = without_figures(" ".join(self.reported.split())).rstrip(".")
        texts = (without_figures(" ".join(text.split())) for text in self._spellings(outcome))
        return bool(reported) and any(reported in text for text in texts)

    def judge_alone(self, outcome: Outcome) -> Verdict:
        """The verdict with no release to compare. Unless told more, any real failure is the bug."""
        is_bug = (kind := self.kind(outcome)) is Kind.FAILED and self.accepts(outcome)
        return Verdict.REPRODUCED if is_bug else kind.unless_the_bug

    def _resembles(self, outcome: Outcome) -> bool:
        """Reports come from other systems and devices, and are often cut short."""
        (name, *reported), likeness = self.reported.split(), 0.0
        for line in outcome.headline.removeprefix(f"{outcome.test}: ").split(" … "):
            own_name, *own = line.split() or [""]
            shared = min(len(reported), len(own))
            a, b = reported[:shared], own[:shared]
            same_operators = [w for w in a if w[0] == '"'] == [w for w in b if w[0] == '"']
            if own_name.rpartition(".")[2] == name.rpartition(".")[2] and shared and same_operators:
                likeness = max(likeness, SequenceMatcher(None, a, b, autojunk=False).ratio())
        return likeness >= _CLOSE_ENOUGH

    def _spellings(self, outcome: Outcome) -> list[str]:
        text = self.declared.reveal(outcome.text)
        as_half = text.replace("BFloat16", "Half").replace("bfloat16", "float16")
        return [text, *[as_half] * self.stand_in, *filter(None, [outcome.test])]
