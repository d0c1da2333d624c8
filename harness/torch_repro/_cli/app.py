"""The program that the commands are added to."""

import platform
from importlib.metadata import version
from typing import Annotated

from typer import Exit, Option, Typer

from torch_repro._cli.terminal import print_lines
from torch_repro._common.errors import InputError

app = Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _show_version(wanted: bool) -> None:
    if wanted:
        print_lines([f"torch-repro {version('torch-repro')}"])
        raise Exit


@app.callback()
def check_machine(
    _: Annotated[
        bool, Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Find the PyTorch release in which a bug appeared, and the one that fixed it.

    \b
    Examples:
      torch-repro bisect bug.py --seen-on 2.4.0
      torch-repro bisect issue.md --markdown
      torch-repro bisect --project . -- pytest -k attention
      torch-repro run bug.py --torch 1.13.1
    """
    if platform.machine() not in ("x86_64", "aarch64", "arm64"):
        raise InputError(f"PyTorch has no wheels for {platform.machine()}.", "Use x86-64 or ARM64.")
