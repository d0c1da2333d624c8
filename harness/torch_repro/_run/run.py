"""`run`: one repro on one release, or on an interpreter that the user has."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property

from torch_repro._common.progress import Progress
from torch_repro._common.versions import find_release
from torch_repro._install.spec import AS_INSTALLED
from torch_repro._intake.opening import with_workaround
from torch_repro._known.known import Entry, lookalikes
from torch_repro._runner.base import Job
from torch_repro._runner.session import Session
from torch_repro._script.options import Options
from torch_repro._script.repro import Needs, Repro
from torch_repro._verdict.bug import Bug, without_check
from torch_repro._verdict.history import History
from torch_repro._verdict.outcome import Ending, Outcome
from torch_repro._verdict.summary import NOT_ADDED_YET, STAND_IN, how_to_follow, next_step
from torch_repro._verdict.verdict import Evidence, Verdict, overall_verdict


@dataclass(frozen=True)
class Run:
    session: Session
    repro: Repro
    torch: str | None  # None if the user's interpreter has no torch that imports
    outcome: Outcome  # of several trials, the one that gave the verdict
    verdicts: list[Verdict]

    @property
    def verdict(self) -> Verdict:
        return overall_verdict(self.verdicts)

    @cached_property
    def known(self) -> list[Entry]:
        return lookalikes([self.outcome], self.session.device)

    @property
    def notes(self) -> list[str]:
        bug, reproduced = Bug.of(self.repro), self.verdicts.count(Verdict.REPRODUCED)
        notes = [STAND_IN] if bug.stand_in else []
        if len(self.verdicts) > 1:
            notes.append(f"It reproduced in {reproduced} of {len(self.verdicts)} runs.")
        is_unexpected = not self.outcome.passed and not bug.is_reported(self.outcome)
        if self.repro.from_report and bug.reported and is_unexpected:
            notes.append(f"The report's error is: {bug.reported}")
        if bug.is_crash and bug.is_ordinary_error(self.outcome):
            notes.append("The crash is gone: this release raises an exception in its place.")
            notes.append("`bisect` names the release that fixed it.")
        elif self.verdict is Verdict.OTHER_FAILURE:
            notes.append(how_to_follow(self.outcome))
        notes.append(next_step(self.outcome))
        if bug.evidence(self.outcome) is Evidence.MISSING_API and not notes[-1]:
            if self.repro.from_report and bug.is_reported(self.outcome):
                notes.append(f"This is the reported error. {NOT_ADDED_YET}")
            else:
                notes.append("This release lacks something that the script uses. Try another.")
                notes.append(f"If its removal is the bug, use `bisect --seen-on {self.torch}`.")
        if self.outcome.ending is not Ending.RAISED or self.repro.is_about_cost:
            notes.append(self.repro.caveat)
        notes += [entry.as_note() for entry in self.known]
        return list(filter(None, notes))

    def as_json(self) -> dict[str, object]:
        output = {"stdout": self.outcome.stdout, "stderr": self.outcome.stderr}
        reproduced = self.verdicts.count(Verdict.REPRODUCED)
        return self.session.as_json() | {
            "probes": [probe_json(self.torch, self.verdict, self.outcome) | output],
            "stand_in": self.repro.about.stand_in,
            "rate": {"reproduced": reproduced, "runs": len(self.verdicts)},
            "notes": self.notes,
            "known": [vars(entry.as_repro()) for entry in self.known],
        }


def run(repro: Repro, options: Options, progress: Progress, keep: tuple[str, ...] = ()) -> Run:
    torch = options.torch  # None if the options name an interpreter
    with ExitStack() as stack:
        if options.workaround:
            repro = stack.enter_context(with_workaround(repro))
        # A header's `error` is ignored: its wording varies by release, and only one is run here.
        bug = Bug.of(repro) if repro.from_report else replace(Bug.of(repro), reported="")
        if repro.caveat:
            progress.note(repro.caveat)
        session = stack.enter_context(Session(options, progress, repro.about.devices))
        release = find_release(session.releases, torch, "--torch") if torch else AS_INSTALLED
        spec = session.spec(release, repro.needs if torch else Needs())
        history = History([release], bug)
        with progress.task(f"torch {release}" if torch else ""):
            for trial in range(bug.repeat):
                outcome = session.run(Job(repro, spec, session.limits, trial, keep))
                if repro.shown == "nothing":
                    outcome = without_check(bug.read(outcome))
                history = history.record(release, outcome)
                if not outcome.started:
                    break
    verdicts = [bug.judge(outcome) for outcome in history.runs[release]]
    if repro.is_about_cost:  # its bug is no failure
        verdicts = [bug.evidence(outcome).default_verdict for outcome in history.runs[release]]
    outcome = history.runs[release][verdicts.index(overall_verdict(verdicts))]
    return Run(session, repro, str(release) if torch else outcome.torch, outcome, verdicts)


def probe_json(torch: str | None, verdict: Verdict, outcome: Outcome) -> dict[str, object]:
    return {
        "torch": torch,
        "cuda": outcome.setup.get("cuda"),
        "verdict": verdict,
        "test": outcome.test or None,
        "detail": outcome.text,
        "cached": outcome.source != "run",
        "seconds": outcome.seconds,
        "setup": outcome.setup,
        "build": outcome.build,
    }
