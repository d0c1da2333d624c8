"""`explain`."""

from typer import Exit

from torch_repro._cli import consent, flags
from torch_repro._cli.app import Topic, app
from torch_repro._cli.flags import Json, Markdown, with_options
from torch_repro._cli.markdown import print_comment
from torch_repro._cli.terminal import print_answer, showing_progress
from torch_repro._common.errors import InputError
from torch_repro._script.options import Options

Good = flags.release("--good", "A release on which the script passes; it may be the newer.")
Bad = flags.release("--bad", "A release that has the bug.")


@app.command(rich_help_panel=Topic.BUG)
@with_options(*flags.BUG, *flags.RUN_SCRIPT)
def explain(
    options: Options,
    good: Good = None,  # type: ignore[valid-type]
    bad: Bad = None,  # type: ignore[valid-type]
    markdown: Markdown = False,
    json: Json = False,
) -> None:
    """Find the function or the operator of torch that changed between two releases.

    Example: torch-repro explain bug.py --good 2.5.1 --bad 2.6.0
    """
    from torch_repro._explain import explain
    from torch_repro._explain import render as explanation

    if not good or not bad:
        step = "`torch-repro bisect` finds the two; then give them like --good 2.5.1 --bad 2.6.0."
        raise InputError("explain needs --good and --bad.", step)
    with consent.open_and_ask(options) as (intake, options), showing_progress() as progress:
        found = explain.explain(intake.repro, options, progress, good, bad)
    if markdown:
        print_comment("\n\n".join(explanation.as_markdown(found)))
    else:
        print_answer(
            json, found.as_json() | {"input": intake.as_json()}, explanation.as_text(found)
        )
    raise Exit(0 if found.has_suspect else 1)
