"""From what the user asked to run, to a repro with their flags applied."""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import msgspec

from harness.core.errors import InputError
from harness.core.header import About, check_signature
from harness.core.progress import Progress
from harness.core.repro import Repro, needs_of
from harness.files import fingerprint
from harness.jobs.intake import Intake, opened
from harness.jobs.settings import Settings, Subject
from harness.jobs.setup import open_supply
from harness.packages.checkout import Checkout
from harness.packages.project import open_project


@contextmanager
def open_subject(subject: Subject, settings: Settings, progress: Progress) -> Iterator[Intake]:
    _with_flags(About(), subject)  # a wrong flag is refused before a project is built
    if subject.project:
        source = _project(subject.project, subject, settings, progress)
    elif len(subject.words) == 1 and not subject.extras:
        source = opened(subject.words[0], subject.requirements, subject.cuda_as_cpu)
    else:
        raise InputError(
            "Give one script or report, or else --project and a command.",
            "For example: --project . --extra test -- pytest -k attention",
        )
    with source as intake:
        about = _with_flags(intake.repro.about, subject)
        if intake.needs_cuda:
            about = msgspec.structs.replace(about, devices=("cuda",))
        declared = intake.repro.declared if subject.project else subject.declared
        yield replace(intake, repro=replace(intake.repro, about=about, declared=declared))


@contextmanager
def _project(
    root: Path, subject: Subject, settings: Settings, progress: Progress
) -> Iterator[Intake]:
    if not (command := subject.words) or subject.cuda_as_cpu:
        raise InputError(
            "--project takes a command, and no --cuda-as-cpu.", "For example: --project . -- pytest"
        )
    supply = open_supply(settings, progress)
    checkout = Checkout.read(root, without=[*subject.declared.data.values(), supply.cache.root])
    declared = subject.declared
    for place, path in declared.data.items():
        if any(file.is_relative_to(place) for file in checkout.files):
            raise InputError(f"--data {path} would hide the project's {place}.", "Rename it.")
    # A path into the checkout means the same path in its copy.
    roots = "|".join(re.escape(str(path)) for path in (checkout.root, os.path.abspath(root)))
    command = tuple(re.sub(rf"(?<![\w./-])(?:{roots})(?![\w.-])", ".", word) for word in command)

    with open_project(checkout, subject.extras, supply) as project:
        pytest = ["pytest"] * bool(re.search(r"\bpytest\b", " ".join(command)))
        wanted = [*subject.requirements, *project.requirements, *pytest]
        repro = Repro(
            path=project.folder,
            source="",
            about=About(title=declared.redact(shlex.join(command))),
            needs=needs_of(wanted, python=project.requires_python),
            files=(),
            digest=fingerprint(project.digest, command),
            code_digest="",
            declared=declared,
            command=command,
        )
        yield Intake(repro, repro.name)


def _with_flags(about: About, subject: Subject) -> About:
    """A signature on the command line sets the header's aside, even if it is empty."""
    if subject.expect is not None or subject.expect_output is not None or subject.expect_hang:
        about = msgspec.structs.replace(
            about,
            expect=subject.expect,
            expect_output=subject.expect_output,
            expect_hang=subject.expect_hang,
        )
        check_signature(about, "--{}")
    return msgspec.structs.replace(about, repeat=subject.repeat or about.repeat)
