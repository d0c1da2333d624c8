"""The command `support`, and `matrix --project`, which shows the same runs."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

from msgspec import structs
from typer import Exit, Option

from torch_repro._answer.github import add_annotations, add_to_step_summary
from torch_repro._cli import flags
from torch_repro._cli.app import Topic, app, exit_if_dry_run
from torch_repro._cli.flags import Annotations, Json, Markdown, with_options
from torch_repro._cli.pictures import is_picture_or_empty
from torch_repro._cli.terminal import show, showing_progress
from torch_repro._common.errors import InputError
from torch_repro._common.files import write_atomically
from torch_repro._script.options import Options
from torch_repro._verdict.verdict import Verdict

if TYPE_CHECKING:
    from torch_repro._support.support import Survey


@app.command(rich_help_panel=Topic.UPGRADE)
@with_options(*flags.RANGE, "exhaustive", *flags.RUN)
def support(
    options: Options,
    allow_failing: Annotated[
        list[str] | None, Option(metavar="TEST", help="A test, class or file that may fail.")
    ] = None,
    badge: Annotated[Path | None, Option(metavar="FILE", help="Write a badge, as SVG.")] = None,
    annotations: Annotations = None,
    markdown: Markdown = False,
    json: Json = False,
) -> None:
    """Check the torch that a project declares, and find the oldest that works.

    Example: torch-repro support --project . --extra test -- pytest
    """
    from torch_repro._support.answer import annotations_of, badge_svg, blocks

    if options.project is None:
        raise InputError("support needs a project.", "For example: --project . -- pytest")
    if badge:
        _check_badge_file(badge)
    found = _survey(options, json, allow_failing or ())
    show(found.answer, blocks(found, found.summary, markdown), json=json, markdown=markdown)
    add_to_step_summary(blocks(found, found.summary, is_comment=True))
    if annotations:
        add_annotations(annotations, annotations_of(found), Path(options.project))
    if badge:
        _check_badge_file(badge)  # a file may have appeared while the tests ran
        write_atomically(badge, badge_svg(found).encode())
    if found.is_open:
        raise Exit(3)
    raise Exit(0 if found.holds else 1)


def matrix_of_project(options: Options, markdown: bool, json: bool) -> NoReturn:
    """It is `support --exhaustive`, but its headline and exit code ignore what is declared."""
    from torch_repro._support.answer import blocks, tally

    found = _survey(structs.replace(options, exhaustive=True), json)
    show(found.answer, blocks(found, tally(found), markdown), json=json, markdown=markdown)
    if found.missed or set(found.verdicts.values()) == {Verdict.CANNOT_RUN}:
        raise Exit(3)
    raise Exit(0 if found.supported else 1)


def _survey(options: Options, json: bool, allowed: Sequence[str] = ()) -> "Survey":
    from torch_repro._intake.opening import open_repro
    from torch_repro._support.support import survey

    with showing_progress() as progress, open_repro(options, progress) as intake:
        found = survey(intake.repro, options, progress, allowed)
    exit_if_dry_run(options, found.estimate, json)
    return found


def _check_badge_file(path: Path) -> None:
    """A badge replaces only another SVG picture, or an empty file."""
    if path.exists() and not (path.is_file() and is_picture_or_empty(path, "SVG")):
        cause = f"--badge {path} exists and is no SVG file, so it is not replaced."
        raise InputError(cause, "Name another file, like torch.svg.")
