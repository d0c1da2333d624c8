"""A release that passes, one that has the bug, and whether a watched run still agrees with them."""

from dataclasses import dataclass, replace

from packaging.version import Version

from torch_repro._common.errors import InputError, ReproError
from torch_repro._common.versions import find_release
from torch_repro._runner.runner import Runner
from torch_repro._runner.session import Session
from torch_repro._script.repro import Repro
from torch_repro._verdict.bug import Bug
from torch_repro._verdict.emulation import gets_past
from torch_repro._verdict.history import History
from torch_repro._verdict.outcome import Inconclusive, Outcome
from torch_repro._verdict.summary import next_step
from torch_repro._verdict.verdict import Verdict


@dataclass(frozen=True)
class Boundary:
    good: Runner
    bad: Runner
    passing: Outcome
    failure: Outcome
    history: History

    @property
    def bug(self) -> Bug:
        return Bug.of(self.bad.repro)

    def passes(self, outcome: Outcome) -> bool:
        return self.bug.read(outcome).passed and gets_past(outcome, self.failure)

    def shows_bug(self, outcome: Outcome) -> bool:
        return self.bug.matches(self.bug.read(outcome), self.failure)

    def is_as_before(self, outcome: Outcome) -> bool:
        """On the bad release itself, other words mean another error, even from the same line."""
        if self.bug.has_signature:
            return self.shows_bug(outcome)
        return self.fails_in_the_same_words(outcome)

    def fails_in_the_same_words(self, outcome: Outcome) -> bool:
        return self.shows_bug(outcome) and self.bug.read(outcome).wording == self.failure.wording

    def is_undisturbed(self, side: Runner, outcome: Outcome) -> bool:
        return self.passes(outcome) if side == self.good else self.shows_bug(outcome)


def two_runners(
    session: Session, repro: Repro, releases: dict[str, Version]
) -> tuple[Runner, Runner]:
    """Look up two releases. Each key is the flag or argument that an error should name."""
    if repro.command:
        cause = "Only a script can be watched, and not a project's command."
        raise InputError(cause, "Write a script that calls the project's code.")
    first, second = (find_release(session.releases, r, name) for name, r in releases.items())
    if first == second:
        raise InputError(f"{' and '.join(releases)} are both {first}.", "Name two releases.")
    return Runner.on(session, repro, first), Runner.on(session, repro, second)


def confirm_boundary(good: Runner, bad: Runner) -> Boundary:
    """Run both unwatched, and refuse unless the one passes and the other has the bug."""
    bug = replace(Bug.of(bad.repro), reported="")  # the bad release's own failure defines the bug
    history = History(sorted([good.release, bad.release]), bug, hint=bad.release)
    for side in (good, bad):
        for trial in range(bug.repeat):
            history = history.record(
                side.release, side.run_or_raise("running as it is", trial=trial)
            )
    passing, failure = history.outcomes[good.release], history.outcomes[bad.release]
    find_one = "`torch-repro bisect` finds a release that passes next to one that fails."

    def refusal(cause: str, step: str) -> ReproError:
        return ReproError(bad.session.naming_device(cause), step or find_one)

    if failure.passed and not passing.passed:
        cause = f"The script passes on --bad {bad.release}, and not on --good {good.release}."
        raise refusal(cause, "Swap them.")
    if not passing.passed and passing.inconclusive is not Inconclusive.NO_HOST_ERROR:
        cause = f"The script does not pass on --good {good.release}: {passing.headline}"
        raise refusal(cause, next_step(passing))
    if failure.passed:
        raise refusal(f"The script passes on --bad {bad.release} too.", find_one)
    if history.verdicts[bad.release] is not Verdict.REPRODUCED:
        cause = f"The script does not show the bug on --bad {bad.release}: {failure.headline}"
        raise refusal(cause, next_step(failure))
    return Boundary(good, bad, passing, failure, history)
