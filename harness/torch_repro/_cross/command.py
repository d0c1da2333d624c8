"""`cross`."""

from pathlib import Path
from typing import Annotated

from msgspec.structs import replace
from typer import Argument, Exit, Option

from torch_repro._cli import consent, flags
from torch_repro._cli.app import Topic, app, exit_if_dry_run
from torch_repro._cli.flags import Json, Markdown, with_options
from torch_repro._cli.markdown import print_comment
from torch_repro._cli.pictures import check_plot
from torch_repro._cli.terminal import PlainProgress, print_answer, showing_progress
from torch_repro._script.options import Options
from torch_repro._verdict.verdict import Verdict

_RUN = [name for name in flags.RUN_SCRIPT if name != "arguments"]


@app.command(rich_help_panel=Topic.UPGRADE)
@with_options(*flags.RANGE, *_RUN)
def cross(
    options: Options,
    save: Annotated[str, Argument(metavar="SAVE", help="A script that writes files.")],
    load: Annotated[str, Argument(metavar="LOAD", help="One that reads them by the same names.")],
    image: Annotated[
        Path | None, Option("--plot", metavar="FILE", help="Draw the grid, as .png, .svg or .pdf.")
    ] = None,
    markdown: Markdown = False,
    json: Json = False,
) -> None:
    """Find which releases can load the files that each release saves.

    Example: torch-repro cross save.py load.py --releases 1.13.1,2.5.1,2.6.0
    """
    from torch_repro._cross import cross, plot
    from torch_repro._cross import render as crossing
    from torch_repro._intake.opening import open_repro

    if image:
        check_plot(image)
    with (
        open_repro(replace(options, arguments=(save,)), PlainProgress(), will_ask=True) as saver,
        open_repro(replace(options, arguments=(load,)), PlainProgress(), will_ask=True) as loader,
    ):
        consent.introduce(saver)
        consent.introduce(loader)
        answers = [consent.to_run(intake, options) for intake in (saver, loader)]
        options = replace(options, yes=any(answer.yes for answer in answers))
        with showing_progress() as progress:
            found = cross.cross(saver.repro, loader.repro, options, progress)
    exit_if_dry_run(options, found.estimate, json)
    if markdown:
        print_comment(crossing.as_markdown(found))
    else:
        print_answer(json, found.as_json(), crossing.as_text(found))
    if image:
        plot.of_crossing(found, image)
    if set(found.verdicts) != {Verdict.PASSED}:
        raise Exit(3 if set(found.verdicts) == {Verdict.CANNOT_RUN} else 1)
