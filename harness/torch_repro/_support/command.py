"""`support`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from torch_repro._cli import flags
from torch_repro._cli.app import Topic, app, exit_if_dry_run
from torch_repro._cli.flags import Json, Markdown, with_options
from torch_repro._cli.terminal import print_answer, showing_progress
from torch_repro._common.errors import InputError
from torch_repro._script.options import Options


@app.command(rich_help_panel=Topic.UPGRADE)
@with_options(*flags.RANGE, "exhaustive", *flags.RUN)
def support(
    options: Options,
    allow_failing: Annotated[
        list[str] | None, Option(metavar="TEST", help="A test, class or file that may fail.")
    ] = None,
    badge: Annotated[Path | None, Option(metavar="FILE", help="Write a badge, as SVG.")] = None,
    markdown: Markdown = False,
    json: Json = False,
) -> None:
    """Check the torch that a project declares, and find the oldest that works.

    Example: torch-repro support --project . --extra test -- pytest
    """
    from torch_repro._common.files import write_atomically
    from torch_repro._intake import opening as repros
    from torch_repro._support import render as show
    from torch_repro._support import support

    if options.project is None:
        raise InputError("support needs a project.", "For example: --project . -- pytest")
    if badge:
        show.check_badge_file(badge)
    with showing_progress() as progress, repros.open_repro(options, progress) as intake:
        found = support.support(intake.repro, options, progress, allow_failing or ())
    exit_if_dry_run(options, found.estimate, json)
    page = show.as_markdown(found, found.summary)
    print_answer(json, found.as_json(), [page] if markdown else show.as_text(found, found.summary))
    if step_summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with open(step_summary, "a", encoding="utf-8") as stream:
            stream.write(f"{page}\n\n")
    if badge:
        show.check_badge_file(badge)  # a file may have appeared while the tests ran
        write_atomically(badge, show.as_badge(found).encode())
    if found.is_open:
        raise Exit(3)
    raise Exit(0 if found.holds else 1)
