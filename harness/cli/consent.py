"""The questions that are asked before code runs with less protection than usual."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from msgspec import structs
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from harness.backends.walls import NO_WALL, can_confine
from harness.cli.terminal import say
from harness.core.errors import InputError
from harness.core.header import parse_header
from harness.core.options import Options
from harness.core.repro import EXTRAS
from harness.core.text import join_names

if TYPE_CHECKING:
    from harness.api.repros import Intake

_COME_WITH_TORCH = (*EXTRAS, "torch", "torchvision", "torchaudio", "numpy")


def to_run(intake: Intake, options: Options) -> Options:
    """Ask what a report needs to be asked. The options that come back hold the answer."""
    if options.yes or options.dry_run or not intake.repro.about.untrusted:
        return options
    if packages := _unknown_packages(intake, options):
        _ask(
            f"{intake.name} asks for {join_names(packages)}, and installing a package can run "
            "its code unconfined.",
            "If you trust those packages, add --yes.",
        )
    if options.unconfined or can_confine(options):
        return options
    _ask(
        f"{NO_WALL}, so the report's code could read and change your files.",
        "Read it, then add --yes; or use --backend docker.",
    )
    return structs.replace(options, yes=True)


def to_reduce(options: Options) -> Options:
    if options.yes or options.unconfined or can_confine(options):
        return options
    _ask(
        f"{NO_WALL}, and cutting a line can change what a script writes or deletes.",
        "Use --backend docker; or read what the script writes and deletes, and add --yes.",
    )
    return structs.replace(options, yes=True)


def _unknown_packages(intake: Intake, options: Options) -> list[str]:
    """Those that only the report's own header vouches for."""
    from harness.intake.names import PACKAGES

    if options.python is not None:
        return []
    named = parse_header(intake.repro.source, intake.name).dependencies
    known = set(map(_name, [*PACKAGES.values(), *_COME_WITH_TORCH, *options.requirements]))
    return [name for name in map(_name, named) if name not in known]


def _name(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def _ask(risk: str, step: str) -> None:
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        raise InputError(risk, step)
    say(risk)
    say("Go on? [y/N] ", end="")
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise InputError("The code was not run.", step)
