"""Put what the runs showed into words: the findings, what was not checked, and the notes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from packaging.version import Version

from torch_repro._common.text import join_names, join_nonempty, shorten
from torch_repro._runner.places import Place
from torch_repro._track.outputs import left_out_notes
from torch_repro._upgrade.advice import advice_in
from torch_repro._upgrade.answer import Finding, Kind, count
from torch_repro._upgrade.costs import Cost
from torch_repro._upgrade.examine import Examined
from torch_repro._upgrade.run import WHOLE
from torch_repro._upgrade.search import Edge
from torch_repro._upgrade.symptoms import ChangedOutput, Conflict, Error, NewWarning
from torch_repro._upgrade.trial import Trial
from torch_repro._verdict.noise import Agreement
from torch_repro._verdict.outcome import Outcome
from torch_repro._verdict.privacy import LEFT_OUT, Censor
from torch_repro._verdict.summary import next_step

_LONGEST_QUOTE = 200


@dataclass(frozen=True)
class Wording:
    examined: Examined
    is_public: bool  # it is for a comment, which quotes no run that may have read the user's data

    @property
    def trial(self) -> Trial:
        return self.examined.trial

    def findings(self) -> Iterator[Finding]:
        """Tests that fail at one place, in one way and from one release, share a finding."""
        errors: dict[tuple[object, ...], list[Error]] = {}
        for symptom in self.examined.symptoms:
            match symptom:
                case Error():
                    key = symptom.place or symptom.test, symptom.name, self.trial.edge(symptom)
                    errors.setdefault(key, []).append(symptom)
                case Conflict():
                    yield self._conflict(symptom)
                case NewWarning():
                    yield self._warning(symptom)
                case ChangedOutput():
                    yield self._output(symptom)
        yield from map(self._error, errors.values())
        yield from (self._cost(cost, cost.edge) for cost in self.examined.costs if cost.edge)

    @cached_property
    def gaps(self) -> list[str]:
        """Say why the runs cannot show that nothing breaks. Each text may follow a colon."""
        trial, name = self.trial, self.trial.repro.name
        if not trial.first.passing:
            verb = "already fails" if trial.first.failing else "could not run"
            return [
                f"{name} {verb} on torch {trial.first.release}. {self._why(trial.first.trouble)}"
            ]
        first, target = trial.first, trial.target
        gaps = [
            f"{self._name(error.test)} fails only now and then, so no release can be blamed. "
            "Seed it, and run this again."
            for error in self.examined.unsteady
        ]
        if trial.works(target) is None or not target.outcome.started:
            stopped = [t for t in first.passing if not target.ending(t).passed]
            test = min(stopped, key=lambda t: target.ending(t).name == "skipped")
            why = self._why(target.ending(test))
            gaps.append(f"{self._name(test)} could not run on torch {target.release}. {why}")
        if target.outcome.caught and not first.outcome.caught:
            error = self._why(target.outcome.caught)
            gaps.append(f"{name} prints an error on torch {target.release}, and goes on. {error}")
        return gaps

    def notes(self) -> Iterator[str]:
        trial = self.trial
        if trial.packages.ignores_lock:
            yield "The locked versions do not install together here, so they were not used."
        if not trial.first.passing:
            return
        first, target = trial.first, trial.target
        if first.failing:
            names = join_names([self._name(test) for test in first.failing])
            yield f"Left out, since they already fail on {first.release}: {names}."
        if skipped := [t for t in first.passing if target.ending(t).name == "skipped"]:
            yield f"Skipped on {target.release}: {join_names(list(map(self._name, skipped)))}."
        if raised := target.choice.raised_by_torch:
            yield f"torch {target.release} itself asks for other versions of {join_names(raised)}."
        if trial.works(target) is False and target.failing:
            yield (
                f"What comes after an error did not run on {target.release}, and no output was "
                "compared. Mend the errors, and run this again."
            )
        for error in trial.errors():
            if error not in (*self.examined.symptoms, *self.examined.unsteady):
                release = trial.newest_with(error).release
                where = join_nonempty(" at ", self._name(error.test), _text(error.place))
                yield f"Avoid {release}: {where} fails there, though not on {target.release}."
        yield from self._notes_on_output()
        for cost in self.examined.costs:
            if not cost.edge:
                yield join_nonempty(
                    " ", f"Its {cost.gauge.quantity}: {cost.contrast}.", cost.contrast.next_step
                )

    def _notes_on_output(self) -> Iterator[str]:
        output = self.trial.output
        if output and self._hides:
            output = output.without_quote
        if output and output.verdict is Agreement.UNKNOWN:
            cause = f"The output could not be compared, since {output.reason}."
            yield join_nonempty(" ", cause, output.next_step)
        elif output:
            yield from left_out_notes([output])

    def _error(self, errors: list[Error]) -> Finding:
        error, trial = errors[0], self.trial
        run = trial.newest_with(error)
        message = self._headline(run.ending(error.test))
        if error.is_in(trial.target) is None:
            message += (
                f" This is from {run.release}: on {trial.target.release}, the run stops earlier."
            )
        tests = [self._name(each.test) for each in errors if each.test != WHOLE]
        found = self._finding("error", error.place, trial.edge(error), message, self._mend(error))
        return replace(found, tests=tests, file=found.file or error.test.partition("::")[0] or None)

    def _mend(self, error: Error) -> str:
        """The result is empty if nothing is known, and the record may then have advice."""
        if pair := self.examined.pairs.get(error):
            return f"Upgrade {pair.package} too: {pair}."
        if row := self.examined.rows.get(error):
            return f"{row.row.about.workaround} See `torch-repro known {row.row.name}`."
        own = self.trial.newest_with(error).ending(error.test).message
        before = self.trial.runs[self.trial.edge(error).last_without].warnings
        foretold = [
            warned.text for warned in before if error.place and error.place in warned.stack[-1:]
        ]
        return next(filter(None, map(self._advice, [own, *foretold])), "")

    def _conflict(self, conflict: Conflict) -> Finding:
        trial, name = self.trial, conflict.package
        old, new = (trial.packages.versions(run.choice.spec) for run in (trial.first, trial.target))
        message = (
            f"{name} {old[name]} requires torch{trial.packages.limit_on_torch(name)}, "
            f"so it does not install beside {trial.target.release}."
        )
        step = f"Wait for a {name} that accepts it, or choose an older --to."
        if name in new:
            passes = all(trial.target.ending(test).passed for test in trial.first.passing)
            verb = "passes with" if passes else "installs beside"
            step = f"Upgrade {name} too: {name} {new[name]} {verb} torch {trial.target.release}."
        edge = trial.edge(conflict)
        return replace(self._finding("error", conflict.place, edge, "", step), message=message)

    def _warning(self, warning: NewWarning) -> Finding:
        warned = warning.warned
        first_line = warned.text.strip().partition("\n")[0].strip()
        message = f"{warned.category}: {self._quote(first_line, 300)}"
        step = self._advice(warned.text) or "It still runs. Check that the line does what you mean."
        return self._finding("warning", warning.place, self.trial.edge(warning), message, step)

    def _output(self, changed: ChangedOutput) -> Finding:
        (before, after), *more = changed.lines
        old, new = (
            "nothing" if text is None else self._quote(repr(text)) for text in (before, after)
        )
        message = f"It prints {new}, where it printed {old}."
        if more:
            message += f" {count(len(more), 'more line')} changed too."
        edge = self.trial.edge(changed)
        step = f"Check that this will do. {self._command('compare', edge)} seeks the operator."
        return self._finding("output", changed.place, edge, message, step)

    def _cost(self, cost: Cost, edge: Edge) -> Finding:
        before, after = (cost.gauge.format(figure or 0) for figure in cost.figures)
        message = f"Its {cost.gauge.quantity} goes from {before} to {after} ({cost.contrast.size})."
        message += " This line's share grows most." if cost.place else ""
        step = f"{self._command('compare', edge)} sets the two releases side by side."
        return self._finding(cost.gauge.quantity, cost.place, edge, message, step)

    def _finding(
        self, kind: Kind, place: Place | None, edge: Edge, message: str, step: str
    ) -> Finding:
        """Add what keeps the release from being certain, or torch from being the only suspect."""
        trial, (before, first) = self.trial, edge
        caveats = []
        if any(before < release < first for release in trial.releases):
            caveats.append(f"It came after {before}: the releases between could not show it.")
        if others := trial.packages.differing(*(trial.runs[r].choice.spec for r in edge)):
            caveats.append(f"{join_names(others)} changed along with torch {first}.")
        return Finding(
            kind=kind,
            file=place and place.file,
            line=place and place.line,
            release=str(first),
            last_without=str(before),
            message=" ".join([message, *caveats]),
            next_step=step,
        )

    def _command(self, name: str, releases: tuple[Version, Version]) -> str:
        subject = "--project ." if self.trial.repro.command else self.trial.repro.name
        return f"`torch-repro {name} {subject} {releases[0]} {releases[1]}`"

    @cached_property
    def _censor(self) -> Censor:
        return Censor(self.trial.repro, [run.outcome for run in self.trial.runs.values()])

    @property
    def _hides(self) -> bool:
        return self.is_public and self._censor.is_needed

    def _quote(self, text: str, width: int = _LONGEST_QUOTE) -> str:
        return LEFT_OUT if self._hides else shorten(text, width)

    def _advice(self, text: str) -> str:
        advice = advice_in(text)
        return (
            "Run this at a terminal to see the advice that came with it."
            if advice and self._hides
            else advice
        )

    def _headline(self, outcome: Outcome) -> str:
        headline = self._censor.error(outcome) if self._hides else outcome.headline
        return headline if headline.endswith((".", "…", "?", "!")) else f"{headline}."

    def _why(self, outcome: Outcome) -> str:
        step = "" if self._hides and outcome.started else next_step(outcome)
        return join_nonempty(" ", self._headline(outcome), step)

    def _name(self, test: str) -> str:
        if test == WHOLE:
            return self.trial.repro.name
        return self._censor.test(test) if self.is_public else test


def _text(place: Place | None) -> str:
    return f"{place.file}:{place.line}" if place else ""
