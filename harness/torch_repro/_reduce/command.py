"""The `reduce` command."""

import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from torch_repro._answer.blocks import Paragraph
from torch_repro._cli import consent, flags
from torch_repro._cli.app import Topic, app
from torch_repro._cli.flags import Json, Markdown, with_options
from torch_repro._cli.terminal import say, show, showing_progress
from torch_repro._common.errors import InputError, NotSavedError
from torch_repro._script.header import EMULATED
from torch_repro._script.options import Options

if TYPE_CHECKING:
    from torch_repro._reduce.answer import Reduction
    from torch_repro._script.repro import Repro

Bad = flags.release("--bad", "A release on which the script fails.")
Good = flags.release("--good", "One on which it passes; else that of a stored bisect.")


@app.command(rich_help_panel=Topic.BUG)
@with_options(*flags.BUG, *flags.RUN)
def reduce(
    options: Options,
    bad: Bad = None,  # type: ignore[valid-type]
    good: Good = None,  # type: ignore[valid-type]
    out: Annotated[Path | None, Option(metavar="FILE", help="A new file for the result.")] = None,
    budget: Annotated[float, Option(metavar="SECONDS", help="How long it may take.")] = 600,
    markdown: Markdown = False,
    json: Json = False,
) -> None:
    """Cut a script or a project's test down to a minimal script with the same bug.

    \b
    Example: torch-repro reduce train.py --bad 2.6.0 --good 2.5.1 --out bug.py
             torch-repro reduce --project . --bad 2.6.0 --good 2.5.1 --out bug.py -- pytest
    """
    from torch_repro._intake.look import look_on_bad
    from torch_repro._reduce import answer, reduce, saving

    if bad is None or out is None:
        raise InputError("reduce needs --bad and --out.", "For example: --bad 2.6.0 --out bug.py")
    saving.check_destination(out)
    with consent.open_and_ask(options) as (intake, options):
        options = consent.to_reduce(options)
        with showing_progress() as progress:
            look = look_on_bad(intake, options, progress, bad)
            found = reduce.reduce_repro(
                look.repro, look.options, progress, bad, good, budget=budget
            )
    found, unsaved = replace(found, input=look.input), ""
    try:
        found = saving.save(found, out)
    except NotSavedError as error:
        unsaved = str(error)
    blocks = list(answer.blocks(found, is_comment=markdown))
    if found.path and not markdown:
        words = shlex.join([found.path, *_inputs(intake.repro, found)])
        blocks.append(Paragraph(f"Saved {found.path}. Next: torch-repro bisect {words}"))
    show(found, blocks, json=json, markdown=markdown)
    if unsaved:
        say(f"error: {unsaved}")
        if not json:
            say("Save the script from here:", "", *found.script.split("\n"))
    raise Exit(130 if found.interrupted else 3 if unsaved else 0)


def _inputs(repro: "Repro", found: "Reduction") -> Iterator[str]:
    """Yield the flags that give the result the original's inputs, which no header holds."""
    declared, arguments = repro.declared, repro.arguments
    if found.device == EMULATED:
        yield f"--device={EMULATED}"
    yield from (f"--env={variable}" for variable in declared.env_flags)
    if found.needs_only_torch:
        return
    yield from (f"--data={path}" for path in declared.data.values())
    yield from ["--network"] if declared.network else []
    yield from ["--unconfined"] if declared.unconfined else []
    yield from ["--", *map(declared.redact, arguments)] if arguments else []
