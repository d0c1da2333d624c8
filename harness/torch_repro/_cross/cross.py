"""`cross`: save on each release, and load each one's files on every release."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from torch_repro._common.errors import InputError, ReproError
from torch_repro._common.progress import Progress
from torch_repro._common.text import join_nonempty
from torch_repro._cross.crossing import Crossing, why_unsaved
from torch_repro._install.builds import on_one_build
from torch_repro._runner.base import Job
from torch_repro._runner.kept import EVERYTHING
from torch_repro._runner.session import Session
from torch_repro._script.options import Options
from torch_repro._script.repro import Needs, Repro
from torch_repro._verdict.bug import Bug
from torch_repro._verdict.emulation import refuse_emulation
from torch_repro._verdict.outcome import Outcome
from torch_repro._verdict.summary import next_step


@on_one_build
def cross(save: Repro, load: Repro, options: Options, progress: Progress) -> Crossing:
    refuse_emulation(options, "cross", "it would save values that no kernel computed")
    if not (options.releases or options.oldest or options.newest):
        cause = "cross runs every pair of releases, so it needs to be told which."
        raise InputError(cause, "For example: --releases 1.13.1,2.5.1,2.6.0")
    needs = _together(save.needs, load.needs)
    devices = set(save.about.devices) & set(load.about.devices)

    def run(repro: Repro, release: Version, keep: tuple[str, ...] = ()) -> Outcome:
        job = Job(repro, session.spec(release, needs), session.limits, keep=keep)
        return Bug.of(repro).read(session.run(job))

    def load_each(release: Version) -> dict[Version, Outcome]:
        return {saved_on: run(loader, release) for saved_on, loader in loaders.items()}

    with Session(options, progress, devices) as session, ExitStack() as in_use:
        releases = options.select(session.releases)
        found = Crossing(session, save, load, releases, session.estimate(releases))
        if options.dry_run:
            return found
        progress.note(str(found.estimate))
        saves = session.for_each(releases, lambda release: run(save, release, EVERYTHING))
        _refuse_shared_files(save, saves)
        _require_files(save, saves)
        loaders = {}
        for release, outcome in saves.items():
            if not why_unsaved(outcome):
                folder = in_use.enter_context(session.kept.on_disk(outcome.files))
                loaders[release] = _with_data(load, {Path(n): folder / n for n in outcome.files})
        return replace(found, saves=saves, loads=session.for_each(releases, load_each))


def _refuse_shared_files(save: Repro, saves: dict[Version, Outcome]) -> None:
    if changed := [path for outcome in saves.values() for path in outcome.changed]:
        raise ReproError(
            f"{save.name} writes {changed[0]}, where each release would replace another's file.",
            'Save to a relative path, such as "model.pt".',
        )


def _require_files(save: Repro, saves: dict[Version, Outcome]) -> None:
    if all(map(why_unsaved, saves.values())):
        newest = max(saves)
        outcome = saves[newest]
        step = 'Save to a relative path, such as "model.pt".' if outcome.passed else "Correct it."
        raise ReproError(
            f"{save.name} saved nothing on any release. On {newest}: {why_unsaved(outcome)}",
            next_step(outcome) or step,
        )


def _with_data(repro: Repro, data: dict[Path, Path]) -> Repro:
    return replace(repro, declared=replace(repro.declared, data={**repro.declared.data, **data}))


def _together(one: Needs, other: Needs) -> Needs:
    """A pickle imports the packages that it was made with, so both scripts get the same ones."""
    return Needs(
        requirements=tuple(sorted({*one.requirements, *other.requirements})),
        torchvision=one.torchvision or other.torchvision,
        requires_python=join_nonempty(",", one.requires_python, other.requires_python),
        extras=tuple(sorted({*one.extras, *other.extras})),
    )
