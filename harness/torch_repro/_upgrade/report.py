"""Join what reading and running found into one answer, and write its first sentence."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from torch_repro._common.text import join_names, join_nonempty
from torch_repro._install.costs import Estimate
from torch_repro._runner.places import Place
from torch_repro._upgrade.answer import Finding, Upgrade, count
from torch_repro._upgrade.examine import Examined
from torch_repro._upgrade.reading import Reading
from torch_repro._upgrade.run import same_statement
from torch_repro._upgrade.wording import Wording
from torch_repro._uses.losses import Loss

_MOST_UNREAD = 10


@dataclass(frozen=True)
class Report:
    root: Path
    before: Version | None
    after: Version
    reading: Reading
    notes: list[str]
    examined: Examined | None = None  # it is None if nothing ran
    estimate: Estimate | None = None
    why_not_run: str = ""  # it is set if there was something to run

    def answer(self, is_public: bool = False) -> Upgrade:
        """A public answer quotes no run that may have read the user's data."""
        wording = self.examined and Wording(self.examined, is_public)
        findings = self._joined(list(wording.findings()) if wording else [])
        gaps = list(wording.gaps() if wording else filter(None, [self.why_not_run]))
        answer = Upgrade(
            summary="",
            before=str(self.before) if self.before else None,
            after=str(self.after),
            findings=findings,
            newest_working=None,
            complete=self.before == self.after or not (gaps or self.reading.unchecked),
            notes=[
                *gaps[1:],
                *self._about_unread(),
                *(wording.notes() if wording else ()),
                *self.reading.notes,
                *self.notes,
            ],
        )
        if self.examined:
            trial = self.examined.trial
            answer = replace(
                answer,
                newest_working=str(trial.newest_working) if trial.newest_working else None,
                releases=list(map(str, sorted(trial.runs))),
                **trial.session.usage,
            )
        return replace(answer, summary=self._summary(answer, gaps[0] if gaps else ""))

    def _joined(self, found: list[Finding]) -> list[Finding]:
        """A run's error stands for the loss at its statement, which may know the better step."""
        findings, losses = [], list(self.reading.losses)
        for finding in found:
            own = next((loss for loss in losses if self._explains(loss, finding)), None)
            losses = [loss for loss in losses if loss is not own]
            step = finding.next_step or (own.next_step if own else self._to_explain(finding))
            findings.append(replace(finding, next_step=step))
        findings += map(_as_finding, losses)
        return sorted(
            findings, key=lambda f: (not f.is_breaking, f.package or "", f.file or "", f.line or 0)
        )

    def _explains(self, loss: Loss, finding: Finding) -> bool:
        if finding.kind != "error" or loss.package or not (finding.file and finding.line):
            return False
        places = Place(loss.file.as_posix(), loss.line), Place(finding.file, finding.line)
        return same_statement(self.root, *places)

    def _to_explain(self, finding: Finding) -> str:
        sides = f"--good {finding.last_without} --bad {finding.release}"
        return f"To find what changed in torch, run `torch-repro explain` with {sides}."

    def _about_unread(self) -> Iterator[str]:
        unread = self.reading.own.unread
        for each in unread[:_MOST_UNREAD]:
            place = join_nonempty(":", each.file.as_posix(), str(each.line or ""))
            yield f"{place} was not checked, since {each.cause}."
        if more := unread[_MOST_UNREAD:]:
            yield f"{count(len(more), 'more file')} could not be read."

    def _summary(self, answer: Upgrade, gap: str) -> str:
        if self.before == self.after:
            return f"There is nothing to upgrade to: no release after torch {self.after} is known."
        span = (
            f"torch from {self.before} to {self.after}" if self.before else f"to torch {self.after}"
        )
        brings = _others(answer.findings)
        if answer.breaks:
            places = count(sum(finding.is_breaking for finding in answer.findings), "place")
            text = f"Upgrading {span} breaks {places}{brings and f', and brings {brings}'}."
            return join_nonempty(" ", text, self._about_the_run(answer, gap))
        if gap:
            return f"No answer: {gap}"
        if unchecked := self.reading.unchecked:
            files = count(len(unchecked), "file")
            rest = self._nothing_breaks(span, brings) if self.reading.own.files else ""
            return join_nonempty(" ", f"No answer for {files} that could not be read.", rest)
        return self._nothing_breaks(span, brings)

    def _nothing_breaks(self, span: str, brings: str) -> str:
        if self.examined:
            trial = self.examined.trial
            text = f"{trial.repro.name} passes on torch {self.after}, as on {self.before}"
            if trial.first.outcome.tests:
                text = f"No test that passes on torch {self.before} fails on {self.after}"
            if not trial.target.imports_torch:
                text += ", but torch is never imported"
            return join_nonempty(". The upgrade brings ", text, brings) + "."
        files = count(self.reading.own.files, "file")
        if not self.reading.own.uses_torch:
            return f"No use of torch was found in {files}, and nothing was run."
        return f"Reading {files} found nothing that upgrading {span} removes. Nothing was run."

    def _about_the_run(self, answer: Upgrade, gap: str) -> str:
        if not self.examined:
            return f"Nothing was run: {gap}" if gap else "Nothing was run."
        trial, sentences = self.examined.trial, []
        if trial.works(trial.first) and trial.works(trial.target):
            sentences.append(f"The run passes on {self.after} all the same.")
        if answer.newest_working:
            sentences.append(f"The newest release that works as it is: {answer.newest_working}.")
        return join_nonempty(" ", *sentences, gap and f"More may break: {gap}")


def _as_finding(loss: Loss) -> Finding:
    return Finding(
        kind="removed",
        file=loss.file.as_posix(),
        line=loss.line,
        release=str(loss.release),
        message=loss.message,
        next_step=loss.next_step,
        package=loss.package or None,
    )


def _others(findings: Sequence[Finding]) -> str:
    """Count what breaks nothing."""
    kinds = Counter(finding.kind for finding in findings)
    phrases = {
        "warning": count(kinds["warning"], "new warning"),
        "output": f"other output in {count(kinds['output'], 'place')}",
        "time": "a slower run",
        "memory": "more memory",
    }
    return join_names([phrase for kind, phrase in phrases.items() if kind in kinds])
