"""`explain`: find the function, or else the operator, that changed between two releases."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Unpack

from packaging.version import Version

from torch_repro._answer.keywords import AnyPath, Keywords, check, versions
from torch_repro._answer.wording import REPOSITORIES
from torch_repro._boundary.blame import Blame
from torch_repro._boundary.boundary import Boundary, confirm_boundary, follow_one_test, two_runners
from torch_repro._boundary.pin_swap import FailureSwap
from torch_repro._common.errors import explaining_disk_errors
from torch_repro._common.progress import Progress
from torch_repro._common.text import join_names, join_nonempty
from torch_repro._common.versions import parse_version
from torch_repro._explain.answer import Censored, Explanation, Suspect, culprits, unproven
from torch_repro._explain.commits import Commits, Culprits, find_commits
from torch_repro._explain.lead import Lead, find_lead
from torch_repro._explain.stages import Stages, find_stages
from torch_repro._explain.suspects import Function, Result, find_suspects
from torch_repro._explain.transplants import Transplants
from torch_repro._explain.wording import (
    about_cure,
    about_lead,
    about_stage,
    notes_on_lead,
    why_no_stage,
)
from torch_repro._install.builds import on_one_build
from torch_repro._intake.look import look_on_bad
from torch_repro._intake.opening import open_repro
from torch_repro._runner.session import Session
from torch_repro._script.options import Options
from torch_repro._script.repro import Repro
from torch_repro._verdict.privacy import Censor


def explain(
    path: AnyPath,
    good: str,
    bad: str,
    *,
    package: str | None = None,
    torch: str | None = None,
    source: AnyPath | None = None,
    **options: Unpack[Keywords],
) -> Explanation:
    """Find the function or operator that makes a script fail on `bad` and pass on `good`."""
    releases = parse_version(good, "good"), parse_version(bad, "bad")
    named = {"package": package or "torch", "source": source and os.fspath(source)}
    checked = check([path], options, **named, **versions(torch=torch))
    progress = Progress()
    with explaining_disk_errors(), open_repro(checked, progress) as intake:
        look = look_on_bad(intake, checked, progress, releases[1])
        found = explain_repro(look.repro, look.options, progress, *releases)
    if found.interrupted:
        raise KeyboardInterrupt
    return replace(found, input=look.input)


@on_one_build
def explain_repro(
    repro: Repro, options: Options, progress: Progress, good: Version, bad: Version
) -> Explanation:
    """Raise ReproError unless `good` passes and `bad` fails. Either release may be the newer."""
    with Session(options, progress, repro.about.devices) as session:
        repro = follow_one_test(session, repro, bad, good)
        runners = two_runners(session, repro, {"--good": good, "--bad": bad})
        boundary = Boundary(*runners, confirm_boundary(*runners))
        stages = find_stages(boundary)
        if stages.first:  # the rest may take minutes
            progress.note(about_stage(stages.first, boundary.bad.release))
        found = _try_functions(boundary, stages)
        if not culprits(found.functions):
            specs = {runner.release: runner.spec for runner in runners}
            history = boundary.history_of_all_trials()
            swap = FailureSwap(session, repro, boundary.bad.package, specs, history)
            found = replace(found, blame=swap.blame())
        if not found.is_proven:
            has_suspects = bool(unproven(found.functions))
            found = replace(found, lead=find_lead(boundary, stages, has_suspects))
        commits = find_commits(boundary, found.transplants, found.code)
        return replace(found, commits=commits).answer()


@dataclass(frozen=True)
class _Findings:
    boundary: Boundary
    stages: Stages
    transplants: Transplants
    functions_run: int
    functions: list[Suspect]
    notes_on_runs: list[str]
    blame: Blame | None = None
    lead: Lead = field(default_factory=Lead)  # it is looked for only if nothing is proven
    commits: Commits = field(default_factory=Commits)

    @property
    def good(self) -> Version:
        return self.boundary.good.release

    @property
    def bad(self) -> Version:
        return self.boundary.bad.release

    @property
    def is_proven(self) -> bool:
        return bool(culprits(self.functions) or (self.blame and self.blame.cause == "other"))

    @property
    def code(self) -> Culprits:
        curing = [Function(suspect.file, suspect.name) for suspect in culprits(self.functions)]
        every = (Function(suspect.file, suspect.name) for suspect in self.functions)
        native = [Function(f.file, f.name) for f in self.lead.native]
        return Culprits(curing, [function for function in every if function not in curing], native)

    def answer(self) -> Explanation:
        runner, failure = self.boundary.bad, self.boundary.failure
        censor, censored = Censor(runner.repro, [failure]), None
        if censor.is_needed:
            summary = self._summary(self.blame and self.blame.without_quote)
            censored = Censored(runner.session.naming_device(summary), censor.error(failure))
        return Explanation(
            summary=runner.session.naming_device(self._summary(self.blame)),
            proven=self.is_proven,
            functions=self.functions,
            operator=self.lead.operator,
            cannot_tell=not self.is_proven and not self.lead.is_clear,
            native=self.lead.native,
            notes=list(self._notes()),
            stage=self.stages.first,
            stages=dict(self.stages.results),
            good=str(self.good),
            bad=str(self.bad),
            error=failure.headline,
            detail=failure.text,
            crash=failure.crash,
            rank=failure.rank,
            functions_run=self.functions_run,
            blame=self.blame,
            package=runner.package,
            compare=_links(self.boundary).get("commits"),
            commits=self.commits.found,
            repository=self.commits.repository,
            no_history_because=self.commits.obstacle or None,
            interrupted=self.commits.interrupted,
            censored=censored,
            **runner.session.usage,
        )

    def _summary(self, blame: Blame | None) -> str:
        stage = self.stages.first
        return join_nonempty(
            " ",
            about_stage(stage, self.bad) if stage else "",
            self._cause(blame),
            self.commits.sentence,
        )

    def _cause(self, blame: Blame | None) -> str:
        if blame and blame.cause == "other":
            return f"{self.bad} fails and {self.good} passes, and {blame}."
        if blame and blame.cause != "package":
            return f"{self._finding()}; but {blame}."
        return f"{self._finding()}."

    def _finding(self) -> str:
        if curing := culprits(self.functions):
            return about_cure(curing, self.good, self.bad)
        return about_lead(self.lead, unproven(self.functions), self.good, self.bad)

    def _notes(self) -> Iterator[str]:
        if self.stages.results and not self.stages.first:
            yield f"No stage of the compiler can be named: {why_no_stage(self.stages)}."
        yield from self.notes_on_runs
        bypassing = [s.name for s in self.functions if s.result is Result.BYPASSES]
        if bypassing and not culprits(self.functions):
            yield (
                f"{self.bad} passes with {self.good}'s {join_names(bypassing)}, but that proves "
                f"nothing: it was not seen to take the path that {self.good} takes."
            )
        yield from notes_on_lead(self.lead)
        yield from filter(None, [self.commits.note, self.commits.obstacle])


def _try_functions(boundary: Boundary, stages: Stages) -> _Findings:
    """Find the definitions that differ, and run the bad release with the good one's."""
    found = find_suspects(boundary, stages.leads)
    transplants = Transplants(boundary, found)
    results = transplants.search()
    diffs = found.diffs | {f: diff for f, diff in found.side_effects.items() if f in results}

    def describe(function: Function) -> Suspect:
        result, links = results.get(function, Result.NOT_TRIED), _links(boundary, function.file)
        return Suspect(
            file=function.file,
            name=function.name,
            cures=result is Result.CURES,
            result=result,
            diff=diffs[function],
            history=links.get("history"),
            changes=links.get("changes"),
        )

    functions = sorted(map(describe, diffs), key=lambda s: s.result.weight, reverse=True)
    notes = found.notes + transplants.notes
    return _Findings(boundary, stages, transplants, found.functions_run, functions, notes)


def _links(boundary: Boundary, file: str = "torch") -> dict[str, str]:
    """Link to the commits between the releases, and to one file's history and changes."""
    package = file.partition("/")[0]
    if package not in REPOSITORIES or boundary.bad.package not in ("torch", package):
        return {}
    setups = [outcome.setup for outcome in boundary.history.outcomes.values()]  # the older first
    if boundary.bad.session.options.channel:  # nightlies have no tags
        old, new = (setup.get("commit") if package == "torch" else None for setup in setups)
    else:
        numbers = (setup.get(package, "").partition("+")[0] for setup in setups)
        old, new = (f"v{version}" if version else None for version in numbers)
    if not old or not new:
        return {}
    repository = f"https://github.com/{REPOSITORIES[package]}"
    commits = f"{repository}/compare/{old}...{new}"
    return {
        "commits": commits,
        "history": f"{repository}/commits/{new}/{file}",
        "changes": f"{commits}#diff-{sha256(file.encode()).hexdigest()}",
    }
