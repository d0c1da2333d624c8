"""Let runs decide what a report's bug is: on the usual device, or else on an emulated GPU."""

import shlex
from dataclasses import replace

from msgspec import structs
from packaging.version import Version

from torch_repro._common.errors import InputError
from torch_repro._common.progress import Progress
from torch_repro._common.versions import find_release
from torch_repro._install.spec import AS_INSTALLED
from torch_repro._intake.looker import Look, Looker, prints
from torch_repro._intake.opening import Intake
from torch_repro._runner.session import Session
from torch_repro._script.header import EMULATED
from torch_repro._script.options import Options
from torch_repro._verdict.bug import Bug


def look_over_releases(intake: Intake, options: Options, progress: Progress) -> Look:
    """Try the reported release, and then a spread over the range that the options select."""
    return _look(intake, options, progress, None)


def look_on_release(intake: Intake, options: Options, progress: Progress) -> Look:
    """Try --torch or --python, and then the reported release."""
    return _look(intake, options, progress, options.torch or AS_INSTALLED)


def look_on_bad(intake: Intake, options: Options, progress: Progress, bad: Version) -> Look:
    """Try only a release that the user says has the bug."""
    if options.package != "torch":  # then `bad` is no release of torch
        return look_over_releases(intake, options, progress)
    found = _look(intake, structs.replace(options, seen_on=bad), progress, bad, "--bad")
    return replace(found, options=structs.replace(found.options, seen_on=options.seen_on))


def why_no_failure(intake: Intake) -> tuple[str, str]:
    """Give the cause and the next step for a report about time or memory."""
    argument = "-" if intake.name == "standard input" else intake.name
    subject = "speed" if intake.cost == "time" else intake.cost
    step = f"Run `torch-repro bisect {shlex.quote(argument)} --track {intake.cost}`."
    return f"The report is about {subject}, so it cannot fail.", step


def _look(
    intake: Intake,
    options: Options,
    progress: Progress,
    first: Version | None,
    flag: str = "--torch",
) -> Look:
    repro = intake.repro
    if intake.cost:
        cause, step = why_no_failure(intake)
        if not first:
            raise InputError(cause, step)
        progress.note(f"{cause} {step}")
        unchecked = replace(repro, shown="nothing", match=cause, advice=step)
        return Look(unchecked, options, intake.input)
    is_decided = Bug.of(repro).has_signature and not intake.other_readings
    if repro.about.quotes is None or is_decided:
        return Look(repro, options, intake.input, is_report=repro.about.quotes is not None)
    with Session(options, progress, repro.about.devices) as session:
        if first and options.python is None:
            first = find_release(session.releases, first, flag)
        looker = Looker(session, intake, first)
        if options.dry_run:  # the plan is for a reading that can run here
            planned = looker.readings[-1 if looker.lacks_gpu else 0]
            return Look(planned.repro, options, planned.input)
        if found := looker.find():
            return found
        if looker.needs_gpu and (found := _look_emulated(looker)):
            return found
        return looker.without_symptom()


def _look_emulated(looker: Looker) -> Look | None:
    """An emulated GPU computes no values, so it is tried only for an error."""
    options, repro = looker.session.options, looker.intake.repro
    if options.device or options.python is not None:
        return None
    if not repro.about.error and prints(repro):
        return None
    try:
        session = Session(structs.replace(options, device=EMULATED), looker.session.progress)
    except InputError:  # this system, or another of the options, rules it out
        return None
    with session:
        session.progress.note("No run on the CPU shows it. Trying an emulated GPU.")
        emulated = Looker(session, looker.intake, looker.first)
        found = emulated.find(spread=False)
        return emulated.without_symptom() if not found and emulated.is_stopped else found
