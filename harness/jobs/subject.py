"""From what the user asked to run, to a repro with their flags applied."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import msgspec

from harness.core.errors import InputError
from harness.core.header import About, check_signature
from harness.jobs.intake import Intake, opened
from harness.jobs.settings import Subject


@contextmanager
def open_subject(subject: Subject) -> Iterator[Intake]:
    if len(subject.words) != 1:
        raise InputError(
            f"Give one script or report, not {len(subject.words)}.",
            "To run a command, write it like: --project . -- pytest -k attention",
        )
    with opened(subject.words[0], subject.requirements, subject.cuda_as_cpu) as intake:
        about = _with_flags(intake.repro.about, subject)
        if intake.needs_cuda:
            about = msgspec.structs.replace(about, devices=("cuda",))
        repro = replace(intake.repro, about=about, from_report=intake.from_report)
        yield replace(intake, repro=repro)


def _with_flags(about: About, subject: Subject) -> About:
    """A signature on the command line sets the header's aside, even if it is empty."""
    if subject.expect is not None or subject.expect_output is not None or subject.expect_hang:
        about = msgspec.structs.replace(
            about,
            expect=subject.expect,
            expect_output=subject.expect_output,
            expect_hang=subject.expect_hang,
        )
        check_signature(about, lambda key: f"--{key}")
    return msgspec.structs.replace(about, repeat=subject.repeat or about.repeat)
