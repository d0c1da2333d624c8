"""`reduce`."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from torch_repro._cli import consent, flags
from torch_repro._cli.app import Topic, app
from torch_repro._cli.flags import Json, Markdown, with_options
from torch_repro._cli.markdown import print_comment
from torch_repro._cli.terminal import print_answer, say, showing_progress
from torch_repro._common.errors import InputError, NotSavedError
from torch_repro._reduce import render as reducing
from torch_repro._script.options import Options

Bad = flags.release("--bad", "A release on which the script fails.")
Good = flags.release("--good", "One on which it passes; else that of a stored bisect.")


@app.command(rich_help_panel=Topic.BUG)
@with_options(*flags.BUG, *flags.RUN_SCRIPT)
def reduce(
    options: Options,
    bad: Bad = None,  # type: ignore[valid-type]
    good: Good = None,  # type: ignore[valid-type]
    out: Annotated[Path | None, Option(metavar="FILE", help="A new file for the result.")] = None,
    budget: Annotated[float, Option(metavar="SECONDS", help="How long it may take.")] = 600,
    markdown: Markdown = False,
    json: Json = False,
) -> None:
    """Cut a script down to a minimal one with the same bug.

    Example: torch-repro reduce train.py --bad 2.6.0 --good 2.5.1 --out bug.py
    """
    from torch_repro._reduce import reduce, reduction

    if bad is None or out is None:
        raise InputError("reduce needs --bad and --out.", "For example: --bad 2.6.0 --out bug.py")
    reduction.check_destination(out)
    with consent.open_and_ask(options) as (intake, options):
        options = consent.to_reduce(options)
        with showing_progress() as progress:
            found = reduce.reduce(intake.repro, options, progress, bad, good, budget=budget)
    unsaved = ""
    try:
        reduction.save(found, out)
    except NotSavedError as error:
        unsaved = str(error)
    if markdown:
        print_comment("\n\n".join(reducing.as_markdown(found)))
    else:
        fields = found.as_json() | {"path": None if unsaved else out, "input": intake.as_json()}
        print_answer(json, fields, reducing.as_text(found, None if unsaved else out))
    if unsaved:
        say(f"error: {unsaved}")
        if not json:
            say("Save the script from here:", "", *found.text.split("\n"))
    raise Exit(130 if found.interrupted else 3 if unsaved else 0)
