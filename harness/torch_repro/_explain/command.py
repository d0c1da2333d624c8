"""The `explain` command."""

from dataclasses import replace

from typer import Exit

from torch_repro._cli import consent, flags
from torch_repro._cli.app import Topic, app
from torch_repro._cli.flags import Json, Markdown, with_options
from torch_repro._cli.terminal import say, show, showing_progress
from torch_repro._common.errors import InputError
from torch_repro._script.options import Options

Good = flags.release("--good", "A release on which the script passes; it may be the newer.")
Bad = flags.release("--bad", "A release that has the bug.")


@app.command(rich_help_panel=Topic.BUG)
@with_options("package", "torch", "source", *flags.BUG, *flags.RUN)
def explain(
    options: Options,
    good: Good = None,  # type: ignore[valid-type]
    bad: Bad = None,  # type: ignore[valid-type]
    markdown: Markdown = False,
    json: Json = False,
) -> None:
    """Find the function or operator that changed between two releases, and the commit.

    Example: torch-repro explain bug.py --good 2.5.1 --bad 2.6.0
    """
    from torch_repro._explain import answer, explain
    from torch_repro._intake.look import look_on_bad

    if not good or not bad:
        step = "`torch-repro bisect` finds the two; then give them like --good 2.5.1 --bad 2.6.0."
        raise InputError("explain needs --good and --bad.", step)
    with consent.open_and_ask(options) as (intake, options), showing_progress() as progress:
        look = look_on_bad(intake, options, progress, bad)
        found = explain.explain_repro(look.repro, look.options, progress, good, bad)
    found = replace(found, input=look.input)
    if markdown and found.no_history_because:
        say(found.no_history_because)
    show(found, answer.blocks(found, is_comment=markdown), json=json, markdown=markdown)
    has_suspect = found.operator or found.native or answer.unproven(found.functions)
    raise Exit(130 if found.interrupted else 0 if found.proven or has_suspect else 1)
