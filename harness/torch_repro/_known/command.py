"""The command `known`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from torch_repro._cli.app import Topic, app
from torch_repro._cli.flags import Json
from torch_repro._cli.terminal import show
from torch_repro._common.text import decode_loosely
from torch_repro._common.versions import parse_version
from torch_repro._script.header import Device

_ERROR = (
    "An error, a traceback, keywords, a repro's name, torch.NAME or torch.NAME(keyword); "
    "- reads it from standard input."
)
_TORCH = "The release; without ERROR, by default the one that is installed."
_UPGRADE = "List what moving to this release brings and fixes."
_RESULTS = "A folder of results, in place of those that come with the tool."


@app.command(rich_help_panel=Topic.UPGRADE)
def known(
    error: Annotated[list[str] | None, Argument(metavar="[ERROR]", help=_ERROR)] = None,
    torch: Annotated[str | None, Option(metavar="V", help=_TORCH)] = None,
    upgrade_to: Annotated[str | None, Option(metavar="V", help=_UPGRADE)] = None,
    device: Annotated[Device | None, Option(help="Count only this device's results.")] = None,
    results: Annotated[Path | None, Option(metavar="DIR", help=_RESULTS)] = None,
    json: Json = False,
) -> None:
    """List the known bugs of a release, an upgrade or an error, or say when a name came and went.

    It works offline.

    \b
    Example: torch-repro known --torch 2.5.1 --upgrade-to 2.6.0
             torch-repro known "Weights only load failed"
             torch-repro known 'torch.optim.lr_scheduler.StepLR(verbose)'
    """
    from torch_repro._known.answer import blocks
    from torch_repro._known.known import look_up
    from torch_repro._known.names import name_in

    old = None if torch is None else parse_version(torch, "--torch")
    new = None if upgrade_to is None else parse_version(upgrade_to, "--upgrade-to")
    text = _read(error) if error else None
    answer = look_up(text, old, new, device, results)
    show(answer, blocks(answer), json=json)
    is_found = answer.api if text and name_in(text, results) else answer.repros
    raise Exit(0 if is_found else 1)


def _read(words: list[str]) -> str:
    if words != ["-"]:
        return " ".join(words)
    from torch_repro._intake.text import LIMIT
    from torch_repro._known.known import refuse_long

    data = sys.stdin.buffer.read(LIMIT + 1) if sys.stdin else b""
    refuse_long(len(data))
    return decode_loosely(data)
