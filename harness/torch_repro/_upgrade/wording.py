"""Put what the runs showed into words: the findings, what was not checked, and the notes."""

import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from torch_repro._common.text import join_names, join_nonempty, shorten
from torch_repro._runner.places import Place
from torch_repro._track.outputs import left_out_notes
from torch_repro._upgrade.advice import advice_in
from torch_repro._upgrade.answer import Finding, Kind, count
from torch_repro._upgrade.costs import Cost
from torch_repro._upgrade.examine import Examined, Failure
from torch_repro._upgrade.run import WHOLE, Run
from torch_repro._upgrade.search import Edge
from torch_repro._upgrade.symptoms import ChangedOutput, Conflict, NewWarning, new_errors
from torch_repro._upgrade.trial import Trial
from torch_repro._verdict.noise import Agreement
from torch_repro._verdict.outcome import Outcome
from torch_repro._verdict.privacy import LEFT_OUT, Censor
from torch_repro._verdict.summary import next_step

_LONGEST_QUOTE = 200
_ADVICE_LEFT_OUT = "Run this at a terminal to see the advice that came with it."


@dataclass(frozen=True)
class Wording:
    examined: Examined
    is_public: bool  # it is for a comment, which quotes no run that may have read the user's data

    @property
    def trial(self) -> Trial:
        return self.examined.trial

    def findings(self) -> Iterator[Finding]:
        yield from map(self._error, self.examined.failures)
        for symptom in self.trial.symptoms():
            match symptom:
                case Conflict():
                    yield self._conflict(symptom)
                case NewWarning():
                    yield self._warning(symptom)
                case ChangedOutput():
                    yield self._output(symptom)
        yield from (self._cost(cost, cost.edge) for cost in self.examined.costs if cost.edge)

    def gaps(self) -> Iterator[str]:
        """Say why the runs cannot show that nothing breaks. Each text may follow a colon."""
        trial, name, first = self.trial, self.trial.repro.name, self.trial.first
        if not first.passing:
            verb = "already fails" if first.failing else "could not run"
            yield f"{name} {verb} on torch {first.release}: {self._why(first.trouble)}"
            return
        if trial.misses_torch(first):
            yield f"{name} was not seen to import torch. Give a command that runs your code."
            return
        target = trial.target
        if unsteady := [error.test for error in self.examined.unsteady]:
            cause = "fails only now and then, so no release can be blamed"
            yield f"{self._names(unsteady)} {cause}. Seed it, and run this again."
        yield from self._stopped(first, first.outcome.tests)
        if trial.works(target) is None or not target.outcome.started:
            stopped = list(self._stopped(target, first.passing))
            yield from stopped or [f"nothing that uses torch passed on {target.release}."]
        if target.outcome.caught and not first.outcome.caught:
            error = self._why(target.outcome.caught)
            yield f"{name} prints an error on torch {target.release}, and goes on: {error}"

    def notes(self) -> Iterator[str]:
        trial = self.trial
        if trial.packages.ignores_lock:
            yield "The locked versions do not install together here, so they were not used."
        if not trial.works(trial.first):
            return
        first, target = trial.first, trial.target
        if any(new_errors(first, target)):
            yield (
                f"What comes after an error did not run on {target.release}, and no output was "
                "compared. Mend the errors, and run this again."
            )
        if first.failing:
            names = self._names(first.failing)
            yield f"Left out, since they already fail on {first.release}: {names}."
        if omitted := list(filter(target.omits, first.passing)):
            yield f"Not run on {target.release}: {self._names(omitted)}."
        for error in trial.passed_errors():
            where = _text(error.place) or self._names([error.test])
            release = trial.newest_with(error).release
            yield f"Avoid {release}: {where} fails there, though not on {target.release}."
        yield from self._notes_on_output()
        if self.examined.is_unmeasured:
            yield "--track measured nothing, since it needs a run that passes on both releases."
        for cost in self.examined.costs:
            if not cost.edge:
                found = join_nonempty(": ", str(cost.contrast), cost.contrast.cause)
                yield f"Its {cost.gauge.quantity}: {found}. {cost.contrast.next_step}".strip()
        yield from self._notes_on_packages(first, target)

    def _stopped(self, run: Run, tests: Iterable[str]) -> Iterator[str]:
        if stopped := list(filter(run.is_stopped, tests)):
            names = self._names(stopped if run.outcome.tests else [WHOLE])
            why = self._why(run.ending(stopped[0]))
            yield f"{names} could not run on torch {run.release}: {why}"

    def _notes_on_packages(self, first: Run, target: Run) -> Iterator[str]:
        if pinned := [n for n in target.choice.raised_by_torch if n in self.trial.pins.locked]:
            names = join_names(pinned)
            yield f"torch {target.release} rules out your pin of {names}, so change that with it."
        if others := self.trial.packages.differing(first.choice.spec, target.choice.spec):
            yield f"{join_names(others)} had to change along with torch."
        if torchvision := target.outcome.setup.get("torchvision"):
            yield f"torch {target.release} goes with torchvision {torchvision.partition('+')[0]}."

    def _notes_on_output(self) -> Iterator[str]:
        output = self.trial.output
        if output and self._hides:
            output = output.without_quote
        if output and output.verdict is Agreement.UNKNOWN:
            cause = f"The output could not be compared, since {output.reason}."
            yield join_nonempty(" ", cause, output.next_step)
        elif output:
            yield from left_out_notes([output])

    def _error(self, failure: Failure) -> Finding:
        error, trial = failure.errors[0], self.trial
        run = trial.newest_with(error)
        message = self._headline(run.ending(error.test))
        if error.is_in(trial.target) is None:
            message += f" The run on {trial.target.release} stops before this."
        found = self._finding("error", error.place, trial.edge(error), message, self._mend(failure))
        tests = [self._names([each.test]) for each in failure.errors if each.test != WHOLE]
        file_of_test = error.test.partition("::")[0] if "." in error.test else None
        return replace(found, tests=tests, file=found.file or file_of_test)

    def _mend(self, failure: Failure) -> str:
        """The result is empty if nothing is known, and the record may then have advice."""
        if pair := failure.pair:
            return f"Upgrade {pair.package} too: {pair}."
        if known := failure.row:
            return f"{known.row.about.workaround} See `torch-repro known {known.row.name}`."
        error = failure.errors[0]
        own = self.trial.newest_with(error).ending(error.test).message
        before = self.trial.runs[self.trial.edge(error).last_without].warnings
        foretold = [
            warned.text for warned in before if error.place and error.place in warned.stack[-1:]
        ]
        return next(filter(None, map(self._advice, [own, *foretold])), "")

    def _conflict(self, conflict: Conflict) -> Finding:
        trial, name = self.trial, conflict.package
        old, new = (trial.packages.versions(run.choice.spec) for run in (trial.first, trial.target))
        why = trial.target.choice.blockers[name]
        message = (
            f"{name} {old[name]} does not install beside torch {trial.target.release}: it {why}."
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
        step = self._advice(warned.text) or "It still runs. Check that the line does what you mean."
        first_line = first_line.removesuffix(f" {step}")
        message = f"{warned.category}: {self._quote(first_line, 300)}"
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
        step = f"Check that this will do. {self._compare(edge)} seeks the operator."
        return self._finding("output", changed.place, edge, message, step)

    def _cost(self, cost: Cost, edge: Edge) -> Finding:
        before, after = (cost.gauge.format(figure or 0) for figure in cost.figures)
        message = f"Its {cost.gauge.quantity} goes from {before} to {after} ({cost.contrast.size})."
        message += " This line's share grows most." if cost.place else ""
        step = f"{self._compare(edge)} sets the two releases side by side."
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

    def _compare(self, edge: Edge) -> str:
        """Write the command that compares the two sides of an edge."""
        repro = self.trial.repro
        words = [*(["--project", "."] if repro.command else [repro.name]), *map(str, edge)]
        words += [f"--extra={extra}" for extra in self.trial.session.options.extras]
        if own := repro.command or repro.arguments:
            words += ["--", *map(repro.declared.redact, own)]
        return f"`torch-repro compare {shlex.join(words)}`"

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
        return _ADVICE_LEFT_OUT if advice and self._hides else advice

    def _headline(self, outcome: Outcome) -> str:
        headline = self._censor.error(outcome) if self._hides else outcome.headline
        return headline if headline.endswith((".", "…", "?", "!")) else f"{headline}."

    def _why(self, outcome: Outcome) -> str:
        step = "" if self._hides and outcome.started else next_step(outcome)
        return join_nonempty(" ", self._headline(outcome), step)

    def _names(self, tests: Iterable[str]) -> str:
        names = [self._censor.test(test) if self.is_public else test for test in tests]
        return join_names([name or self.trial.repro.name for name in names])


def _text(place: Place | None) -> str:
    return f"{place.file}:{place.line}" if place else ""
