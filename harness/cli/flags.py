"""The flags that several commands share."""

import inspect
import logging
from collections.abc import Callable
from functools import partial, update_wrapper
from pathlib import Path
from typing import Annotated, Any, Literal

from packaging.version import Version
from typer import Argument, Option

from harness.core.errors import InputError, StoppedError
from harness.core.header import MOST_REPEATS
from harness.core.options import make_options
from harness.core.text import parse_size
from harness.core.versions import parse_version


def version_option(flag: str, text: str) -> Any:
    return Option(flag, metavar="V", help=text, parser=partial(parse_version, origin=flag))


From = Annotated[Version | None, version_option("--from", "The oldest to try; 1.12 covers 1.12.x.")]
To = Annotated[Version | None, version_option("--to", "The newest release to try.")]
Results = Annotated[Path, Option(metavar="DIR", help="The folder of results.")]
DryRun = Annotated[bool, Option("--dry-run", help="Say what would be downloaded, and stop.")]
Yes = Annotated[bool, Option("--yes", help="Run code from a URL outside Docker without asking.")]
Markdown = Annotated[bool, Option("--markdown", help="Print the answer ready for an issue.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]


def _parse_timeout(text: str) -> float:
    if not 0 < float(text) <= 7 * 24 * 3600:
        raise InputError(f"--timeout is {text}.", "Give seconds, above 0 and up to a week.")
    return float(text)


def _parse_memory(text: str) -> int:
    size = parse_size(text, "--memory")
    if size < 10_000_000:
        raise InputError(f"--memory is {text}, too little to start Python.", "Write it like 4GB.")
    return size


def _flag(name: str, kind: Any, metavar: str | None, text: str, **more: Any) -> Any:
    return Annotated[kind | None, Option(name, metavar=metavar, help=text, **more)]


_ARGUMENTS = (
    "A script, a report, a notebook, - or an issue's URL; or, after --project DIR --, a command."
)

# By their names in Options. One that is left out is None here, and gets its default there.
_FLAGS = {
    "arguments": Annotated[list[str] | None, Argument(metavar="SCRIPT", help=_ARGUMENTS)],
    "expect": _flag("--expect", str, "REGEX", "A failure whose 'Type: message' matches."),
    "expect_output": _flag("--expect-output", str, "REGEX", "Printed text that matches."),
    "expect_hang": _flag("--expect-hang", bool, None, "A run that reaches --timeout."),
    "repeat": _flag("--repeat", int, "N", "A pass needs N runs.", min=1, max=MOST_REPEATS),
    "cuda_as_cpu": _flag("--cuda-as-cpu", bool, None, "Map hard-coded CUDA to the CPU."),
    "requirements": _flag("--with", list[str], "REQUIREMENT", "Install this too."),
    "project": _flag("--project", str, "DIR", "Install this project, and run a command in it."),
    "extras": _flag("--extra", list[str], "NAME", "An extra of the project."),
    "env": _flag("--env", list[str], "NAME[=VALUE]", "Set or pass on a variable."),
    "data": _flag("--data", list[str], "PATH", "A file or folder to read."),
    "network": _flag("--network", bool, None, "Allow downloads, into one model cache."),
    "device": _flag("--device", Literal["auto", "cpu", "cuda"], None, "auto takes any GPU."),
    "backend": _flag(
        "--backend", Literal["auto", "venv", "docker"], None, "auto takes Docker if it has a GPU."
    ),
    "cuda": _flag("--cuda", str, "X.Y", "Use the builds for this CUDA version only."),
    "base_image": _flag("--base-image", str, "NAME", "What images are built on."),
    "timeout": _flag("--timeout", float, "SECONDS", "For one run: 300.", parser=_parse_timeout),
    "memory": _flag("--memory", int, "SIZE", "The limit of one run: 8GB.", parser=_parse_memory),
    "index_url": _flag("--index-url", str, "URL", "Take every package from this index."),
    "channel": _flag(
        "--channel",
        Literal["stable", "nightly", "test"],
        None,
        "PyTorch's releases, nightlies or candidates.",
    ),
    "refresh": _flag("--refresh", bool, None, "Do again what is stored."),
    "jobs": _flag("--jobs", int, "N", "How many releases to work on at once: 2.", min=1),
    "verbose": _flag("--verbose", bool, None, "Show the installers' own output."),
}
_MEANS_DEFAULT = {"device": "auto", "backend": "auto", "channel": "stable"}


def with_options(*only: str, without: tuple[str, ...] = ()) -> Callable[[Any], Any]:
    """Give a command the shared flags. It gets them as Options, in its first parameter."""
    names = [name for name in only or _FLAGS if name not in without]

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        def wrapper(**values: Any) -> None:
            if values.get("markdown") and values.get("json"):
                raise InputError("--markdown and --json both write the answer.", "Choose one.")
            shared = {name: values.pop(name) for name in names}
            if shared.get("verbose"):
                logging.getLogger("torch_repro").setLevel(logging.INFO)
                logging.getLogger("torch_repro").addHandler(logging.StreamHandler())
            given = {n: v for n, v in shared.items() if v not in (None, _MEANS_DEFAULT.get(n))}
            try:
                command(make_options(given), **values)
            except KeyboardInterrupt:
                raise StoppedError("Interrupted.", "The same command resumes.") from None

        keyword = inspect.Parameter.KEYWORD_ONLY
        _, *own = inspect.signature(command).parameters.values()
        parameters = [parameter.replace(kind=keyword) for parameter in own]
        parameters += [
            inspect.Parameter(n, keyword, default=None, annotation=_FLAGS[n]) for n in names
        ]
        update_wrapper(wrapper, command, assigned=("__name__", "__doc__"))
        vars(wrapper)["__signature__"] = inspect.Signature(parameters)
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return wrapper

    return decorate
