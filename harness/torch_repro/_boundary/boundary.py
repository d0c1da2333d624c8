"""The check that a script passes on a good release and has its bug on a bad one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from packaging.version import Version

from torch_repro._common.errors import InputError, ReproError
from torch_repro._common.threads import in_parallel
from torch_repro._common.versions import find_release
from torch_repro._runner.other_package import OtherPackage, chosen_package
from torch_repro._runner.runner import Runner
from torch_repro._runner.session import Session
from torch_repro._runner.watcher import Watcher
from torch_repro._script.repro import Repro
from torch_repro._verdict.bug import Bug
from torch_repro._verdict.emulation import gets_past
from torch_repro._verdict.history import History
from torch_repro._verdict.outcome import Inconclusive, Outcome
from torch_repro._verdict.summary import next_step
from torch_repro._verdict.verdict import Verdict

_FIND_ONE = "`torch-repro bisect` finds a release that passes next to one that fails."
_PURPOSE = "running as it is"


def two_runners(
    session: Session, repro: Repro, releases: dict[str, Version]
) -> tuple[Runner, Runner]:
    """Look up two releases. Each key is the flag or argument that an error should name."""
    first, second = (_runner_of(session, repro, r, name) for name, r in releases.items())
    if first.release == second.release:
        cause = f"{' and '.join(releases)} are both {first.release}."
        raise InputError(cause, "Name two releases.")
    return first, second


def _runner_of(session: Session, repro: Repro, wanted: Version, origin: str) -> Runner:
    """Look up a release of torch, or with --package a version of that package."""
    package = chosen_package(session.options)
    if package == "torch":
        return Runner.on(session, repro, find_release(session.releases, wanted, origin))
    other = OtherPackage(session, package, repro.needs)
    version = find_release(other.versions, wanted, origin)
    return Runner(session, repro, other.spec(version), package=package, version=version)


def follow_one_test(session: Session, repro: Repro, bad: Version, good: Version | None) -> Repro:
    """Narrow a project's pytest run to the test that a bisect would follow.

    The other tests still run if that one ends differently without them. Any other repro is returned
    as it is.
    """
    if not repro.command or repro.runs_test_alone:
        return repro
    named = {"--bad": bad} | ({"--good": good} if good else {})
    releases = list(named.values())

    def history_of(followed: Repro) -> History:
        return _run_each([_runner_of(session, followed, r, name) for name, r in named.items()])

    test = repro.test or next(iter(history_of(repro).failing_tests), "")
    if not test:
        return repro
    alone = history_of(repro.following(test, alone=True))
    is_alike = alone.suspects[:1] == [bad] and alone.passes == releases[1:]
    return repro.following(test, alone=is_alike)


def _run_each(runners: list[Runner]) -> History:
    """Run each release until it shows the bug, at most --repeat times. The bad one comes first."""
    bad, by_release = runners[0], {runner.release: runner for runner in runners}
    bug = replace(Bug.of(bad.repro), reported="")  # the bad release's own failure defines the bug

    def run_until_bug(release: Version) -> list[Outcome]:
        runner, runs = by_release[release], []
        for run in runner.trials(bug.repeat, _PURPOSE):
            runs.append(runner.require_started(run))
            if bug.judge(bug.read(run)) is Verdict.REPRODUCED:
                break
        return runs

    trials = in_parallel(run_until_bug, by_release, bad.session.options.jobs)
    return History(sorted(by_release), bug, bad.release, trials)


def confirm_boundary(good: Runner | None, bad: Runner, allow_missing_api: bool = False) -> History:
    """Run the script, and raise ReproError unless it passes on `good` and has the bug on `bad`.

    A missing API is a bug only if an older release had it. With `allow_missing_api`, the good
    release may also be the newer one.
    """
    history = _run_each([bad, good] if good else [bad])
    bug, subject = history.bug, "command" if bad.repro.command else "script"
    failure = history.outcomes[bad.release]
    has_bug = history.verdicts[bad.release] is Verdict.REPRODUCED

    def refusal(cause: str, step: str) -> ReproError:
        return ReproError(bad.session.naming_device(cause), step or _FIND_ONE)

    if good and not (passing := history.outcomes[good.release]).passed:
        if failure.passed:
            cause = (
                f"The {subject} passes on --bad {bad.release}, and not on --good {good.release}."
            )
            raise refusal(cause, "Swap them.")
        if has_bug or passing.inconclusive is not Inconclusive.NO_HOST_ERROR:
            cause = f"The {subject} does not pass on --good {good.release}: {passing.headline}"
            raise refusal(cause, next_step(passing))
    if failure.passed:
        raise refusal(f"The {subject} passes on --bad {bad.release}{' too' if good else ''}.", "")
    is_allowed = allow_missing_api and good and bug.accepts(failure)
    if not has_bug and not is_allowed:
        cause = f"The {subject} does not show the bug on --bad {bad.release}: {failure.headline}"
        raise refusal(cause, next_step(failure))
    return history


def is_pass(outcome: Outcome, failure: Outcome) -> bool:
    """Tell whether a run passed. An emulated run must also get past the place of `failure`."""
    return outcome.passed and gets_past(outcome, failure)


@dataclass(frozen=True)
class Boundary:
    """Two confirmed releases, against whose first runs every later run is judged."""

    good: Runner
    bad: Runner
    history: History  # from `confirm_boundary`

    @property
    def bug(self) -> Bug:
        return Bug.of(self.bad.repro)

    @property
    def passing(self) -> Outcome:
        return self.history.outcomes[self.good.release]

    @property
    def failure(self) -> Outcome:
        return self.history.outcomes[self.bad.release]

    def trials(
        self, runner: Runner, purpose: str, watcher: Watcher, at_least: int = 1
    ) -> Iterator[Outcome]:
        """Run one release under a watcher, as many times as --repeat asks for."""
        runs = runner.trials(max(self.bug.repeat, at_least), purpose, watcher=watcher)
        return map(runner.require_started, runs)

    def history_of_all_trials(self) -> History:
        """Run the trials that follow the bad release's first failure, to see if it is flaky."""
        history, bad = self.history, self.bad
        for run in bad.trials(self.bug.repeat, _PURPOSE, first=len(history.trials[bad.release])):
            history = history.record(bad.release, run)
        return history

    def passes(self, outcome: Outcome) -> bool:
        return is_pass(self.bug.read(outcome), self.failure)

    def shows_bug(self, outcome: Outcome) -> bool:
        return self.bug.matches(self.bug.read(outcome), self.failure)

    def fails_as_before(self, outcome: Outcome) -> bool:
        """Judge a run of the bad release, where another message means another error."""
        if self.bug.has_signature:
            return self.shows_bug(outcome)
        return self.fails_in_the_same_words(outcome)

    def fails_in_the_same_words(self, outcome: Outcome) -> bool:
        return self.shows_bug(outcome) and self.bug.read(outcome).wording == self.failure.wording

    def is_undisturbed(self, runner: Runner, outcome: Outcome) -> bool:
        """Tell whether a watched run ended as its release does without a watcher."""
        return self.passes(outcome) if runner == self.good else self.shows_bug(outcome)
