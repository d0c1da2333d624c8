"""The command `compare`, and the part of `bisect` that --track chooses."""

from pathlib import Path

from msgspec.structs import replace
from typer import Exit

from torch_repro._cli import consent, flags
from torch_repro._cli.app import Topic, app, exit_if_dry_run
from torch_repro._cli.flags import Json, Markdown, with_options
from torch_repro._cli.pictures import check_plot, drawing
from torch_repro._cli.terminal import show, showing_progress
from torch_repro._common.errors import InputError
from torch_repro._common.versions import parse_version
from torch_repro._script.options import Options
from torch_repro._track.request import Request


@app.command(rich_help_panel=Topic.UPGRADE)
@with_options("cuda_as_cpu", *flags.RUN)
def compare(options: Options, markdown: Markdown = False, json: Json = False) -> None:
    """Compare a script's output, time and memory on two releases, given after it.

    \b
    Example: torch-repro compare train.py 2.4.1 2.5.0
             torch-repro compare --project . 2.4.1 2.5.0 -- python train.py
    """
    from torch_repro._track.compare import run_both
    from torch_repro._track.compare_answer import blocks

    words, rest = options.arguments, options.arguments[:1]
    if options.project is None and len(words) == 3:
        first, second = words[1:]
    elif options.project is not None and len(words) >= 3:
        first, second, rest = words[0], words[1], words[2:]
    else:
        step = "For example: train.py 2.4.1 2.5.0; or --project . 2.4.1 2.5.0 -- python train.py"
        raise InputError("compare takes a script and two releases.", step)
    before, after = parse_version(first, "A"), parse_version(second, "B")
    options = replace(options, arguments=rest)
    with consent.open_and_ask(options) as (intake, options), showing_progress() as progress:
        found = run_both(intake.repro, options, progress, before, after)
    show(found.answer(intake.input), blocks(found, markdown), json=json, markdown=markdown)


def find_changes(
    options: Options, request: Request, image: Path | None, markdown: bool, json: bool
) -> None:
    """Do all of `bisect --track`: ask, search, print the answer and set the exit code."""
    from torch_repro._track.answer import blocks, plot
    from torch_repro._track.track import search

    if image:
        check_plot(image)
    with consent.open_and_ask(options) as (intake, options), showing_progress() as progress:
        found = search(intake.repro, request, options, progress)
    exit_if_dry_run(options, found.estimate, json)
    answer = found.answer(intake.input)
    show(answer, blocks(found, intake.name, markdown), json=json, markdown=markdown)
    if image:
        with drawing(image, answer.summary, 0.4 * len(found.tracker.first_runs), 4) as axes:
            plot(found, axes)
    if not found.changes:
        raise Exit(1 if answer.complete else 3)
