"""`bisect`."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from harness.cli import flags, text
from harness.cli import markdown as md
from harness.cli.app import app
from harness.cli.exits import exit_code, exit_if_dry_run
from harness.cli.flags import RESULTS, Json, Markdown, Yes, with_options
from harness.cli.terminal import PlainProgress, print_answer, print_lines, showing_progress
from harness.core.options import Options


@app.command()
@with_options(*flags.BISECT, *flags.RANGE, *flags.BUG, *flags.RUN)
def bisect(
    options: Options,
    results: Annotated[
        Path | None, Option(metavar="DIR", help="Let these published results stand for runs.")
    ] = None,
    yes: Yes = False,
    markdown: Markdown = False,
    json: Json = False,
) -> None:
    """Find where a bug appeared and where it was fixed.

    Example: torch-repro bisect bug.py --seen-on 2.4.0
    """
    from harness.api import bisect, repros

    with repros.open_repro(options, PlainProgress()) as intake:
        text.confirm(intake, in_docker=options.backend == "docker", yes=yes or options.dry_run)
        with showing_progress() as progress:
            cells = results or (RESULTS if RESULTS.is_dir() else None)
            found = bisect.bisect(intake.repro, options, progress, cells, steer=not results)
    exit_if_dry_run(options, found.estimate, json)
    if markdown:
        print_lines([md.of_bisection(found)])
    else:
        fields = found.as_json() | {"input": intake.as_json()}
        print_answer(json, fields, text.of_bisection(found, intake.name))
    raise Exit(130 if found.interrupted else exit_code(found.history.verdicts.values()))
