"""`cross`."""

from pathlib import Path
from typing import Annotated

from msgspec.structs import replace
from typer import Argument, Exit, Option

from harness.cli import consent, flags, text
from harness.cli.app import app
from harness.cli.exits import exit_if_dry_run
from harness.cli.flags import Json, Markdown, with_options
from harness.cli.markdown import print_comment
from harness.cli.terminal import PlainProgress, print_answer, showing_progress
from harness.core.options import Options
from harness.core.verdict import Verdict

_RUN = [name for name in flags.RUN_SCRIPT if name != "arguments"]


@app.command()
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
    from harness.api import cross
    from harness.api.repros import open_repro
    from harness.cli import crossing, plot

    if image:
        plot.check(image)
    with (
        open_repro(replace(options, arguments=(save,)), PlainProgress(), will_ask=True) as saver,
        open_repro(replace(options, arguments=(load,)), PlainProgress(), will_ask=True) as loader,
    ):
        text.introduce(saver)
        text.introduce(loader)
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
