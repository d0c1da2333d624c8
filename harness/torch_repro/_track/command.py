"""`compare`."""

from pathlib import Path

from msgspec.structs import replace
from typer import Exit

from torch_repro._cli import consent, flags
from torch_repro._cli.app import Topic, app, exit_if_dry_run
from torch_repro._cli.flags import Json, Markdown, with_options
from torch_repro._cli.markdown import print_comment
from torch_repro._cli.pictures import check_plot
from torch_repro._cli.terminal import print_answer, showing_progress
from torch_repro._common.errors import InputError
from torch_repro._common.versions import parse_version
from torch_repro._script.options import Options
from torch_repro._track.request import Track


@app.command(rich_help_panel=Topic.UPGRADE)
@with_options("cuda_as_cpu", *flags.RUN_SCRIPT)
def compare(options: Options, markdown: Markdown = False, json: Json = False) -> None:
    """Compare a script's output, time and memory on two releases, given after it.

    Example: torch-repro compare train.py 2.4.1 2.5.0
    """
    from torch_repro._track import compare
    from torch_repro._track import render_comparison as side_by_side

    if len(options.arguments) != 3:
        step = "For example: torch-repro compare train.py 2.4.1 2.5.0"
        raise InputError("compare takes a script and two releases.", step)
    script, first, second = options.arguments
    before, after = parse_version(first, "A"), parse_version(second, "B")
    options = replace(options, arguments=(script,))
    with consent.open_and_ask(options) as (intake, options), showing_progress() as progress:
        found = compare.compare(intake.repro, options, progress, before, after)
    if markdown:
        print_comment(side_by_side.as_markdown(found))
    else:
        fields = found.as_json() | {"input": intake.as_json()}
        print_answer(json, fields, side_by_side.as_text(found))


def find_changes(
    options: Options, wanted: Track, image: Path | None, markdown: bool, json: bool
) -> None:
    """Do all of `bisect --track`: ask, search, print the answer and set the exit code."""
    from torch_repro._track import plot, track
    from torch_repro._track import render_tracking as tracking

    if image:
        check_plot(image)
    with consent.open_and_ask(options) as (intake, options), showing_progress() as progress:
        found = track.track(intake.repro, wanted, options, progress)
    exit_if_dry_run(options, found.estimate, json)
    if markdown:
        print_comment(tracking.as_markdown(found, wanted))
    else:
        fields = found.as_json() | {"input": intake.as_json()}
        print_answer(json, fields, tracking.as_text(found, intake.name))
    if image:
        plot.of_tracking(found, image)
    if not found.changes:
        raise Exit(1 if found.is_complete else 3)
