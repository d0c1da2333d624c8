"""The commands `shell` and `export`, which hand a release's environment over."""

from contextlib import ExitStack
from typing import Annotated

from msgspec import structs
from typer import Argument, Exit, Option

from torch_repro._cli import consent, flags
from torch_repro._cli.app import Topic, app
from torch_repro._cli.flags import Json, Markdown, with_options
from torch_repro._cli.terminal import print_lines, say, show, showing_progress, words_after_dashes
from torch_repro._common.errors import InputError
from torch_repro._script.options import Options
from torch_repro._shell.answer import Format, export_blocks

_SCRIPT = "A script or a report, whose packages are installed too."
_PACKAGES = ["torch", "requirements", "project", "extras", "backend", "channel", "yes"]
_PACKAGES += ["max_download", *flags.INSTALL]


def _split(options: Options, words: list[str] | None) -> tuple[Options, list[str]]:
    """Put the script into the options, and return the command that follows --."""
    command = words_after_dashes()
    scripts = (words or [])[: len(words or []) - len(command)]
    return structs.replace(options, arguments=tuple(scripts)), command


@app.command(rich_help_panel=Topic.BUG)
@with_options(*_PACKAGES, "cuda_as_cpu", "env", "data", "network", "unconfined", "memory")
def shell(
    options: Options,
    words: Annotated[
        list[str] | None, Argument(metavar="[SCRIPT]", help=f"{_SCRIPT} After --: a command.")
    ] = None,
    json: Json = False,
) -> None:
    """Open a prompt, pdb or gdb in one release's environment.

    Example: torch-repro shell bug.py --torch 2.6.0 -- python -m pdb bug.py
    """
    from torch_repro._shell.opening import with_something_to_open
    from torch_repro._shell.shell import open_shell

    given, command = _split(options, words)
    if json and not command:
        raise InputError("--json needs a command.", "For example: -- python bug.py")
    with ExitStack() as stack:
        complete = stack.enter_context(with_something_to_open(given, command))
        intake, complete = stack.enter_context(consent.open_and_ask(complete))
        with showing_progress() as progress:
            opening = open_shell(intake.repro, complete, progress, *given.arguments)
            opened = stack.enter_context(opening)
        say(*opened.introduction(is_prompt=not command))
        result = opened.run(command, capture=json)
    if json:
        show(result, [], json=True)
    raise Exit(result.status)


@app.command(rich_help_panel=Topic.BUG)
@with_options(*(name for name in _PACKAGES if name != "whole"))
def export(
    options: Options,
    words: Annotated[list[str] | None, Argument(metavar="[SCRIPT]", help=_SCRIPT)] = None,
    format: Annotated[Format, Option(help="What kind of file to print.")] = "requirements",
    markdown: Markdown = False,
    json: Json = False,
) -> None:
    """Print the exact pins of one release's environment, or a Dockerfile.

    Example: torch-repro export bug.py --torch 2.6.0 > requirements.txt
    """
    from torch_repro._intake.opening import open_repro
    from torch_repro._shell.export import export_repro
    from torch_repro._shell.opening import with_something_to_open

    given, command = _split(options, words)
    if command and options.project is None:
        raise InputError("export runs no command.", "Leave it out, and add packages with --with.")
    with (
        with_something_to_open(given, command) as complete,
        showing_progress() as progress,
        open_repro(complete, progress) as intake,
    ):
        found = export_repro(intake.repro, complete, progress, format)
    if json or markdown:
        show(found, export_blocks(found), json=json, markdown=markdown)
    else:
        print_lines(found.text.splitlines())
