"""The command `cross`."""

from pathlib import Path
from typing import Annotated

from msgspec.structs import replace
from typer import Argument, Exit, Option

from torch_repro._cli import consent, flags
from torch_repro._cli.app import Topic, app, exit_if_dry_run
from torch_repro._cli.flags import Json, Markdown, with_options
from torch_repro._cli.pictures import check_plot, drawing
from torch_repro._cli.terminal import PlainProgress, show, showing_progress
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
    from torch_repro._cross.answer import blocks, plot
    from torch_repro._cross.cross import save_and_load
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
            found = save_and_load(saver.repro, loader.repro, options, progress)
    exit_if_dry_run(options, found.estimate, json)
    show(found.answer, blocks(found, markdown), json=json, markdown=markdown)
    if image:
        size = 2 + 0.6 * len(found.releases)
        with drawing(image, found.answer.summary, size, size) as axes:
            plot(found.answer, axes)
    verdicts = {verdict for row in found.answer.grid.values() for verdict in row.values()}
    if verdicts != {Verdict.PASSED}:
        raise Exit(3 if verdicts == {Verdict.CANNOT_RUN} else 1)
