"""The command `bisect`, which looks for a failure, or with --track for a change."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from torch_repro._cli import consent, flags
from torch_repro._cli.app import Topic, app, exit_code, exit_if_dry_run
from torch_repro._cli.flags import RESULTS, Json, Markdown, with_options
from torch_repro._cli.terminal import say, show, showing_progress
from torch_repro._common.errors import InputError
from torch_repro._script.options import Options
from torch_repro._track.request import Quantity, parse_track

_TRACK = "Find where this changed, in a script that passes."
_NUMBER = "Track the printed figure that this pattern's group picks."
_TOLERANCE = "The relative change that counts: 1e-5 for output, and otherwise 0.2."
_PLOT = "Draw what was tracked, as .png, .svg or .pdf."


@app.command(rich_help_panel=Topic.BUG)
@with_options(*flags.BISECT, "source", *flags.RANGE, *flags.BUG, *flags.RUN)
def bisect(
    options: Options,
    results: Annotated[
        Path | None, Option(metavar="DIR", help="Let these published results stand for runs.")
    ] = None,
    track: Annotated[Quantity | None, Option(help=_TRACK)] = None,
    number: Annotated[str | None, Option(metavar="REGEX", help=_NUMBER)] = None,
    tolerance: Annotated[float | None, Option(metavar="X", help=_TOLERANCE)] = None,
    reduce: Annotated[bool, Option("--reduce", help="Then cut it to a minimal script.")] = False,
    explain: Annotated[bool, Option("--explain", help="Then find the code and commit.")] = False,
    plot: Annotated[Path | None, Option(metavar="FILE", help=_PLOT)] = None,
    markdown: Markdown = False,
    json: Json = False,
) -> None:
    """Find where a bug appeared and where it was fixed, or where output, time or memory changed.

    \b
    Example: torch-repro bisect bug.py --seen-on 2.4.0
             torch-repro bisect train.py --track time --from 2.4
    """
    if track and results:
        raise InputError("--results does not go with --track.", "Leave one of them out.")
    if (reduce or explain) and track:
        cause = "--reduce and --explain need a failure."
        raise InputError(cause, "Leave out --track; or try `compare`.")
    if reduce and options.package != "torch":
        raise InputError("--reduce needs a bisect of torch.", "Leave out --package or --reduce.")
    if options.source is not None and not explain:
        raise InputError("--source needs --explain.", "Add --explain, to find the commit.")
    if track:
        from torch_repro._track.command import find_changes

        find_changes(options, parse_track(track, number, tolerance), plot, markdown, json)
        return
    if (number, tolerance, plot) != (None, None, None):
        cause = "--number, --tolerance and --plot need --track."
        raise InputError(cause, "Add --track output, --track time or --track memory.")

    from torch_repro._bisect.answer import answer_of, blocks
    from torch_repro._bisect.bisect import find_bugs
    from torch_repro._intake.look import look_over_releases

    more = None
    with consent.open_and_ask(options) as (intake, options):
        options = consent.to_reduce(options) if reduce and not options.dry_run else options
        with showing_progress() as progress:
            cells = results or (RESULTS if RESULTS.is_dir() else None)
            look = look_over_releases(intake, options, progress)
            found = find_bugs(look, progress, cells, steer=not results)
            if reduce or explain:
                from torch_repro._bisect.triage import triage

                more = triage(found, progress, reducing=reduce, explaining=explain)
    exit_if_dry_run(options, found.estimate, json)
    if markdown and more and more.explanation and more.explanation.no_history_because:
        say(more.explanation.no_history_because)
    answer = answer_of(found, look.input)
    shown = blocks(found, intake.name, markdown, more.blocks(markdown) if more else ())
    show(more.added_to(answer) if more else answer, shown, json=json, markdown=markdown)
    raise Exit(130 if (more or found).interrupted else exit_code(found.history.verdicts.values()))
