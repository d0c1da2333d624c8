"""Run a report's readings on one device, and weigh what each release shows."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from msgspec import structs
from packaging.version import Version

from torch_repro._common.text import join_nonempty
from torch_repro._common.threads import in_parallel
from torch_repro._install.spec import AS_INSTALLED
from torch_repro._intake.checks import ends_in_check
from torch_repro._intake.facts import marked_as_failing, mentions, speaks_of_failure
from torch_repro._intake.opening import Input, Intake
from torch_repro._intake.spread import between_changes, last_patches, reported_releases
from torch_repro._intake.survey import State, Stretch, states_of, stretches_of
from torch_repro._intake.symptom import MEMORY_FAULTS, Match, Symptom, find_symptoms
from torch_repro._runner.runner import Runner
from torch_repro._runner.session import Session
from torch_repro._script.options import Options
from torch_repro._script.repro import Needs, Repro, Shown
from torch_repro._script.syntax import all_names
from torch_repro._verdict.bug import CRASH_TRIALS, Bug
from torch_repro._verdict.outcome import Ending, Outcome
from torch_repro._verdict.verdict import Evidence, evidence_of, lacks_input, remedy

_MOST_SYMPTOMS = 3
_PURPOSE = "looking for what the report shows"


@dataclass(frozen=True)
class Look:
    """A look holds the reading, the device and the bug that a command goes on with."""

    repro: Repro
    options: Options
    input: Input
    others: Sequence[Repro] = ()  # each follows another thing that the report quotes
    # These are the trials that the repro has had. A command goes on from them.
    trials: Mapping[Version, Sequence[Outcome]] = field(default_factory=dict)
    stretches: Sequence[Stretch] = ()  # if no run agreed with the report, they say what each did
    is_report: bool = True


def prints(repro: Repro) -> bool:
    return "print" in all_names(repro.tree) or "sys.displayhook" in repro.source


def _fails_as_marked(repro: Repro, run: Outcome) -> bool:
    """Tell whether the line that raised is marked as failing, and each other print as working."""
    lines = dict(enumerate((line.partition("#") for line in repro.source.split("\n")), start=1))
    marks = {number: marked_as_failing(comment) for number, (_, _, comment) in lines.items()}
    raised = {number for file, number in run.places if not file and marks.get(number)}
    printing = {n for n, (code, _, _) in lines.items() if mentions(code, "print(", "displayhook(")}
    return bool(raised) and all(marks[number] is False for number in printing - raised)


def _uses_torch(reading: Intake) -> bool:
    return bool(all_names(reading.repro.tree) & {"torch", "nn", "F"})


class _Sighting(NamedTuple):
    release: Version
    reading: Intake
    symptom: Symptom
    run: Outcome


class Looker:
    """With a `first` release, it looks only there and at the reported one."""

    def __init__(self, session: Session, intake: Intake, first: Version | None) -> None:
        self.session, self.intake, self.first = session, intake, first
        self.options, self.about = session.options, intake.repro.about
        self.lacks_gpu = session.device == "cpu" and intake.uses_cuda
        readings = [intake, *intake.other_readings]
        self.readings = [each for each in readings if self.lacks_gpu or not each.is_fallback]
        self.reported = reported_releases(session, self.about.seen_on, intake.day)
        self.runs: list[dict[Version, Outcome]] = [{} for _ in self.readings]
        self.sightings: list[_Sighting] = []
        self._trials: dict[str, dict[Version, list[Outcome]]] = defaultdict(dict)  # by source

    @property
    def is_stopped(self) -> bool:
        """Tell whether the last resort lacked something that a GPU would not bring."""
        runs = self.runs[-1].values()
        return bool(runs) and all(
            run.ending is Ending.TRANSIENT_ERROR or lacks_input(run) for run in runs
        )

    @property
    def needs_gpu(self) -> bool:
        return self.lacks_gpu and not self.is_stopped

    def find(self, spread: bool = True) -> Look | None:
        """Stop at the first symptom that convinces. Take a doubtful one only if none does."""
        if self.options.python is None:
            planned = [self.first] if self.first else self.reported[:2] or self._range[-1:]
            self.session.announce(
                self.session.estimate(planned), "A first run shows what the bug is. "
            )
        for batch in self._batches(spread):
            new = [release for release in batch if release not in self.runs[0]]
            for sightings in in_parallel(self._try, new, self.options.jobs).values():
                self.sightings += sightings
            surest_first = sorted(self.sightings, key=lambda each: each.symptom.match)
            if convincing := next(filter(self._convinces, surest_first), None):
                return self._settle(convincing)
            if new and all(map(self._stops_every_release, new)) and self._has_run_in_range:
                break
        doubtful = list(filter(self._is_better_than_nothing, self.sightings))
        doubtful.sort(key=lambda sighting: sighting.release, reverse=True)
        best = min(doubtful, key=lambda each: each.symptom.match, default=None)
        return best and self._settle(best)

    def without_symptom(self) -> Look:
        repro = self.intake.repro
        if self.intake.report.refusal:  # the readings that could run were unlikely ones
            raise self.intake.report.refusal
        named = [self.runs[0][release] for release in self.reported if self.options.seen_on]
        if Bug.of(repro).has_signature or Evidence.MISSING_API in map(evidence_of, named):
            return Look(repro, self.options, self.intake.input, trials=self._trials[repro.source])
        if self.options.package != "torch":  # another version of that package may still fail
            can_pass = self.about.error or ends_in_check(repro.tree)
            repro = replace(repro, shown="failure" if can_pass else "unquoted")
            return Look(repro, self.options, self.intake.input)
        place = 0 if self.needs_gpu else -1 if self.lacks_gpu else self._best_reading
        reading, runs = self.readings[place], self.runs[place]
        # Only one release was asked about, and the report says how the bug would show on it.
        may_pass = bool(self.first and self.about.error and not self.reported)
        shown: Shown = "unmatched" if may_pass or ends_in_check(reading.repro.tree) else "nothing"
        if self.needs_gpu:
            shown = "gpu"
        is_survey = shown == "nothing" and not self.first and any(r.passed for r in runs.values())
        stretches = stretches_of(runs, self._states()) if is_survey else []
        unsettled = replace(reading.repro, shown=shown)
        trials = {release: [run] for release, run in runs.items()}
        return Look(unsettled, self.options, reading.input, trials=trials, stretches=stretches)

    def _batches(self, spread: bool) -> Iterator[Sequence[Version]]:
        if self.first:
            yield from ([self.first], self.reported)
            return
        options, repro, releases = self.options, self.intake.repro, self._range
        yield from (self.reported[:2] or releases[-1:], self.reported[2:])
        is_named = Bug.of(repro).has_signature or options.package != "torch"
        is_hopeless = self.intake.report.refusal or (self.lacks_gpu and self.reported)
        if not spread or is_named or is_hopeless:
            return
        steps = [4] if self.about.error or ends_in_check(repro.tree) else []
        chosen = [releases[-1]]
        for step in steps if self.reported else [4, 2, 1]:
            chosen += last_patches(releases, step)
        chosen += releases[::-1] if options.exhaustive or options.releases else releases[:1]
        untried = [release for release in dict.fromkeys(chosen) if release not in self.runs[0]]
        for start in range(0, len(untried), options.jobs):
            yield untried[start : start + options.jobs]
        while middles := sorted(set(between_changes(releases, self._states())) - {*self.runs[0]}):
            yield middles

    @property
    def _range(self) -> list[Version]:
        releases = self.session.releases
        return self.options.select(releases) if self.options.package == "torch" else releases

    @property
    def _has_run_in_range(self) -> bool:
        return bool(self.first) or not self.runs[0].keys().isdisjoint(self._range)

    def _try(self, release: Version) -> list[_Sighting]:
        """Run each reading on a release. A stand-in runs only if no other shows a symptom."""
        found: list[_Sighting] = []
        may_be_flaky = Bug.of(self.intake.repro).is_crash and release in self.reported
        trials = max(self.about.repeat, CRASH_TRIALS if may_be_flaky and not self.first else 1)
        subject = "" if release == AS_INSTALLED else f"torch {release}"
        with self.session.progress.task(subject, _PURPOSE):
            for reading, runs in zip(self.readings, self.runs, strict=True):
                if reading.is_fallback and any(each.symptom.is_sure for each in found):
                    break
                for trial in range(trials):
                    run = runs[release] = self._run(reading.repro, release, trial)
                    symptoms = find_symptoms(reading.repro, run)
                    found += [_Sighting(release, reading, each, run) for each in symptoms]
                    if symptoms or not run.started:
                        break
        return found

    def _run(self, repro: Repro, release: Version, trial: int = 0, purpose: str = "") -> Outcome:
        """Run each trial once, even where outcomes are not stored."""
        done = self._trials[repro.source].setdefault(release, [])
        if len(done) <= trial:
            spec = self.session.spec(release, Needs() if release == AS_INSTALLED else repro.needs)
            done.append(Runner(self.session, repro, spec).run(purpose, trial=trial))
        return done[trial]

    def _convinces(self, sighting: _Sighting) -> bool:
        is_reported = sighting.release in self.reported
        match sighting.symptom.match:
            case Match.ERROR | Match.CHECK:
                return True
            case Match.OUTPUT | Match.WARNING:
                return not self.about.error and self._is_wrong_output(sighting)
            case Match.COMPARISON if self.lacks_gpu:  # the CPU may differ by rounding alone
                return False
            case Match.PART | Match.NAN | Match.COMPARISON:
                return self._is_wrong_output(sighting) and self._is_borne_out(sighting)
            case Match.REWORDED:
                return is_reported
        return is_reported and (bool(self.options.seen_on) or self._may_be_meant(sighting))

    def _is_wrong_output(self, sighting: _Sighting) -> bool:
        """A report often quotes the right output too, which another release may print."""
        release, reading, symptom, _ = sighting
        if not self.reported:
            is_checked_later = symptom.match is Match.NAN and symptom.repro.about.stand_in
            return is_checked_later or not symptom.is_contested
        # The releases on the two sides of a nightly may print one of its outputs each.
        rivals = (
            other.symptom.quote
            for other in self.sightings
            if other.release in self.reported and other.reading is reading
            if other.symptom.match is symptom.match and symptom.is_contested
        )
        return release in self.reported and all(quote == symptom.quote for quote in rivals)

    def _is_better_than_nothing(self, sighting: _Sighting) -> bool:
        symptom = sighting.symptom
        if symptom.match in (Match.OUTPUT, Match.WARNING):
            return bool(self.reported) and not self.lacks_gpu and self._is_wrong_output(sighting)
        if self.reported or symptom.match in (Match.PART, Match.NAN, Match.COMPARISON):
            return False
        # On a release that nobody named, an error may be just what the report misses.
        can_only_fail = not prints(symptom.repro) and (
            self._speaks_of_failure or sighting.run.ending is Ending.SIGNALLED
        )
        if self._speaks_of_failure and _fails_as_marked(symptom.repro, sighting.run):
            can_only_fail |= not any(run.passed for runs in self.runs for run in runs.values())
        return symptom.match is Match.REWORDED or (can_only_fail and self._may_be_meant(sighting))

    def _may_be_meant(self, sighting: _Sighting) -> bool:
        """Tell whether a failure that is not quoted can be what the report is about."""
        if sighting.run.ending is Ending.SIGNALLED:
            return True
        if prints(self.intake.repro) and not self._speaks_of_failure:
            return False  # the reporter's run got to its output
        likeliest = self.runs[0][sighting.release]
        return not (
            self.about.error or self.lacks_gpu or self.intake.report.refusal or likeliest.passed
        )

    @property
    def _speaks_of_failure(self) -> bool:
        return speaks_of_failure("\n".join(self.about.quotes or ()))

    def _is_borne_out(self, sighting: _Sighting) -> bool:
        """Tell whether some lines of an output can stand for the bug.

        They must come again in a second run. If the rest of the output changes at an end of the
        range while they stay, they may be the input or the right half of a comparison.
        """
        release, reading, symptom, run = sighting
        bug = Bug.of(symptom.repro)
        again = partial(self._run, reading.repro, trial=1, purpose=_PURPOSE)
        if self.options.python is not None or not bug.accepts(bug.read(again(release))):
            return False
        ends = self._range[-1:] + ([] if self.first else self._range[:1])
        runs = {end: self._run(reading.repro, end, purpose=_PURPOSE) for end in ends}
        if symptom.is_contested and bug.stand_in:  # only a fix shows that the CPU was wrong
            return bug.read(runs[ends[0]]).passed
        shows_changes = again(release).stdout == run.stdout and runs[ends[0]].passed
        if symptom.is_contested and symptom.match is Match.PART and not shows_changes:
            return False  # the bug may lie in the other lines
        showing = {end: other for end, other in runs.items() if bug.accepts(bug.read(other))}
        return len(set(states_of({release: run} | showing, again).values())) == 1

    def _stops_every_release(self, release: Version) -> bool:
        runs = [runs[release] for runs in self.runs if release in runs]
        if any(evidence_of(run) in (Evidence.PASSED, Evidence.FAILED) for run in runs):
            return False
        endings = (Ending.TRANSIENT_ERROR, Ending.TIMED_OUT)
        return any(remedy(run) or run.ending in endings for run in runs)

    def _settle(self, sighting: _Sighting) -> Look:
        release, reading, best, run = sighting
        others = {
            symptom.quote: symptom.repro
            for where, its_reading, symptom, _ in self.sightings
            if where == release and symptom.is_sure and not symptom.overlaps(best)
            if its_reading is reading or (symptom.match is best.match and _uses_torch(its_reading))
        }
        repro, options, progress = best.repro, self.options, self.session.progress
        if reading is not self.intake:
            progress.note("\n  ".join(["This reading shows it:", *reading.report.changes]))
        if repro.match:
            progress.note(repro.match)
        passing = []
        if release not in self.reported and not self.first:
            if options.package == "torch":
                options = structs.replace(options, seen_on=None)
            runs = self.runs[self.readings.index(reading)]
            passing = [str(r) for r in self.reported if r in runs and runs[r].passed]
        if passing:
            lack = f"It does not show on {' or '.join(passing)}."
            repro = replace(repro, match=join_nonempty(". ", repro.match.rstrip("."), lack))
        if run.name in MEMORY_FAULTS and self.about.seen_on in passing:
            repro = replace(repro, shown="elusive")
        # Such a failure may be another bug, or the refusal that the report asks for.
        if (others or passing) and repro.shown == "failure" and best.repro.match:
            repro = replace(repro, shown="error" if best.quote else "unquoted")
        followed = list(others.values())[: _MOST_SYMPTOMS - 1]
        return Look(repro, options, reading.input, followed, self._trials[repro.source])

    @property
    def _best_reading(self) -> int:
        """Return the place of the reading that most often ran to its end, and printed."""
        scores = [
            sum(r.passed * (2 if r.stdout else 1) for r in runs.values()) for runs in self.runs
        ]
        return scores.index(max(scores))

    def _states(self) -> dict[Version, State]:
        place = self._best_reading
        return states_of(self.runs[place], partial(self._run, self.readings[place].repro, trial=1))
