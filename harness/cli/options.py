"""The arguments that several commands share."""

import math
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from packaging.version import Version
from typer import Argument, Option

from harness.core.errors import InputError
from harness.core.sizes import parse_size
from harness.core.versions import parse_version

if TYPE_CHECKING:
    from harness.jobs.settings import Settings


class DeviceChoice(StrEnum):
    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"


class BackendChoice(StrEnum):
    AUTO = "auto"
    VENV = "venv"


_RUNS = "Runs"
_LONGEST_TIMEOUT = 7 * 24 * 3600

Script = Annotated[
    Path, Argument(help="A script that fails while the bug is there, and exits 0 otherwise.")
]
From = Annotated[
    str | None,
    Option("--from", metavar="V", help="The oldest release to try; 1.12 covers every 1.12.x."),
]
To = Annotated[str | None, Option("--to", metavar="V", help="The newest release to try.")]
Expect = Annotated[
    str | None,
    Option(metavar="REGEX", help="Only a failure that matches is the bug: 'Type: message'."),
]
Device = Annotated[
    DeviceChoice, Option(help="auto takes a GPU if there is one.", rich_help_panel=_RUNS)
]
Backend = Annotated[BackendChoice, Option(help="Where scripts run.", rich_help_panel=_RUNS)]
With = Annotated[
    list[str] | None,
    Option("--with", metavar="REQUIREMENT", help="Install this too.", rich_help_panel=_RUNS),
]
Timeout = Annotated[
    float, Option(metavar="SECONDS", help="The time limit of one run.", rich_help_panel=_RUNS)
]
Memory = Annotated[
    str | None,
    Option(
        metavar="SIZE",
        help="The memory limit of one run.",
        show_default="8GB",
        rich_help_panel=_RUNS,
    ),
]
IndexUrl = Annotated[
    str | None,
    Option(metavar="URL", help="Take every package from this index.", rich_help_panel=_RUNS),
]
Refresh = Annotated[
    bool, Option("--refresh", help="Run again what is stored.", rich_help_panel=_RUNS)
]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]


def version(text: str | None, flag: str) -> Version | None:
    return None if text is None else parse_version(text, flag)


def settings(
    device: DeviceChoice,
    backend: BackendChoice,
    timeout: float,
    memory: str | None,
    index_url: str | None,
    refresh: bool,
) -> "Settings":
    from harness.jobs.settings import Settings

    if math.isnan(timeout) or not 0 < timeout <= _LONGEST_TIMEOUT:
        raise InputError(f"--timeout is {timeout:g}.", "Give seconds, above 0 and up to a week.")
    limit = None if memory is None else parse_size(memory, "--memory")
    if limit is not None and limit < 10_000_000:
        raise InputError(f"--memory is {memory}, too little to start Python.", "Write it like 4GB.")
    return Settings(
        device=None if device == "auto" else "cpu" if device == "cpu" else "cuda",
        backend=None if backend == "auto" else backend.value,
        timeout=timeout,
        memory=limit,
        index_url=index_url,
        refresh=refresh,
    )
