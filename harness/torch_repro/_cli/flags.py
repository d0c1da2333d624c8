"""The flags that several commands share."""

import logging
import re
from collections.abc import Callable
from enum import StrEnum
from functools import partial, update_wrapper
from inspect import Parameter, Signature, signature
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal

from packaging.version import Version
from typer import Argument, Option

from torch_repro._cli.terminal import exiting_3_if_stopped, fail, own_words, words_after_dashes
from torch_repro._common.errors import InputError
from torch_repro._common.text import parse_size
from torch_repro._common.versions import parse_version
from torch_repro._script.header import MOST_REPEATS, SIGNATURES, Device
from torch_repro._script.options import BackendName, make_options


class Group(StrEnum):
    """The headings of a command's help. They follow the flags that the command declares itself."""

    SCRIPT = "What to run"
    BUG = "What counts as the bug"
    RELEASES = "Which releases"
    PLACE = "Where it runs"
    LIMITS = "Limits and permissions"
    OUTPUT = "Output"


_output = partial(Option, rich_help_panel=Group.OUTPUT)

RESULTS = Path("results")
Results = Annotated[Path, Option(metavar="DIR", help="The folder of results.")]
Markdown = Annotated[bool, _output("--markdown", help="Print the answer as Markdown.")]
Annotations = Annotated[
    Path | None, _output(metavar="FILE", help="Add annotations for GitHub Actions to this file.")
]
Json = Annotated[bool, _output("--json", help="Print one JSON object.")]


def _parse_timeout(text: str) -> float:
    if not 0 < float(text) <= 7 * 24 * 3600:
        raise InputError(f"--timeout is {text}.", "Give seconds, above 0 and up to a week.")
    return float(text)


def _parse_memory(text: str) -> int:
    size = parse_size(text, "--memory")
    if size < 10_000_000:
        raise InputError(f"--memory is {text}, too little to start Python.", "Write it like 4GB.")
    return size


_parse_download = partial(parse_size, origin="--max-download")


def _parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"--shard is {text!r}.", "Write I/N with I from 1 to N, like 2/4.")
    return int(match[1]), int(match[2])


def _parse_releases(text: str) -> tuple[Version, ...]:
    words = text.replace(",", " ").split() or [text]
    return tuple(parse_version(word, "One of --releases") for word in words)


def _flag(name: str, metavar: str | None, text: str, kind: Any = str, **more: Any) -> Any:
    return Annotated[kind | None, Option(name, metavar=metavar, help=text, **more)]


def _switch(name: str, text: str) -> Any:
    return _flag(name, None, text, bool)


def release(name: str, text: str) -> Any:
    return _flag(name, "V", text, parser=partial(parse_version, origin=name))


def _group(heading: Group, **flags: Any) -> dict[str, Any]:
    for annotation in flags.values():
        annotation.__metadata__[0].rich_help_panel = heading
    return flags


_KEYWORD = Parameter.KEYWORD_ONLY
_ARGUMENTS = (
    "A script, a report, a notebook, - or a URL. After --: its arguments, or --project's command."
)
_MEMORY = "The limit of one run: 8GB, or three quarters of a smaller machine."
_MAX_DOWNLOAD = "The most that the command may download; it exits 3 if that stops it."
_SOURCE = "The git repository in which to find the commit, or none. By default it is cloned."
_Device = Literal["auto", Device]
_Backend = Literal["auto", BackendName]
_Channel = Literal["stable", "nightly", "test"]
_MEANS_DEFAULT = {"device": "auto", "backend": "auto", "channel": "stable"}

# Each key is a field of Options. A flag that the user leaves out gets its default there.
_FLAGS = _group(
    Group.RELEASES,
    torch=release("--torch", "The release to run on; to compare versions, with --package."),
    python=_flag("--python", "PATH", "An interpreter with torch, used as it is."),
    oldest=release("--from", "The oldest release to try; 1.12 covers every 1.12.x."),
    newest=release("--to", "The newest release to try."),
    releases=_flag("--releases", "A,B,C", "Try only these releases.", parser=_parse_releases),
    exhaustive=_switch("--exhaustive", "Run every release."),
    package=_flag("--package", "NAME", "Compare this package's versions, not torch's."),
    source=_flag("--source", "DIR_OR_URL", _SOURCE),
    channel=_flag("--channel", None, "PyTorch's releases, nightlies or candidates.", _Channel),
    shard=_flag("--shard", "I/N", "Run one share of the releases.", parser=_parse_shard),
    dry_run=_switch("--dry-run", "Say what would be downloaded, and stop."),
)
_FLAGS |= _group(
    Group.SCRIPT,
    arguments=Annotated[list[str] | None, Argument(metavar="SCRIPT", help=_ARGUMENTS)],
    project=_flag("--project", "DIR", "Install this project, and run a command in it."),
    extras=_flag("--extra", "NAME", "An extra of the project.", list[str]),
    requirements=_flag("--with", "REQUIREMENT", "Install this too. Repeatable.", list[str]),
    env=_flag("--env", "NAME[=VALUE]", "Set or pass on a variable.", list[str]),
    data=_flag("--data", "PATH", "A file or folder to read.", list[str]),
    workaround=_switch("--workaround", "Apply the header's workaround-edit first."),
    cuda_as_cpu=_switch("--cuda-as-cpu", "Map hard-coded CUDA to the CPU, as a stand-in."),
)
_FLAGS |= _group(
    Group.BUG,
    seen_on=release("--seen-on", "A release whose failure defines the bug."),
    expect=_flag("--expect", "REGEX", "A failure whose 'Type: message' matches."),
    expect_output=_flag("--expect-output", "REGEX", "Printed text or a warning that matches."),
    expect_hang=_switch("--expect-hang", "A run that reaches --timeout."),
    repeat=_flag("--repeat", "N", "How many runs must pass.", int, min=1, max=MOST_REPEATS),
)
_FLAGS |= _group(
    Group.PLACE,
    device=_flag("--device", None, "auto, the default, takes a GPU if there is one.", _Device),
    backend=_flag("--backend", None, "auto, the default, takes Docker for a GPU.", _Backend),
    python_version=_flag("--python-version", "3.X", "Make every environment with this Python."),
    cuda=_flag("--cuda", "X.Y", "Use the builds for this CUDA version only."),
    base_image=_flag("--base-image", "NAME", "What images are built on."),
    index_url=_flag("--index-url", "URL", "Take packages from this index, in place of pip's."),
    whole=_switch("--whole", "Install the GPU's code too, even for a run on the CPU."),
    refresh=_switch("--refresh", "Resolve and run again, whatever is stored or published."),
)
_FLAGS |= _group(
    Group.LIMITS,
    timeout=_flag("--timeout", "SECONDS", "The limit of one run: 300.", parser=_parse_timeout),
    memory=_flag("--memory", "SIZE", _MEMORY, parser=_parse_memory),
    max_download=_flag("--max-download", "SIZE", _MAX_DOWNLOAD, parser=_parse_download),
    jobs=_flag("--jobs", "N", "How many releases to work on at once: 2.", int, min=1),
    network=_switch("--network", "Allow the network. Models go into one cache."),
    unconfined=_switch("--unconfined", "Let the script read, write and reach all that you can."),
    yes=_switch("--yes", "Agree to large downloads, a report's packages, and unconfinable runs."),
)
_FLAGS |= _group(Group.OUTPUT, verbose=_switch("--verbose", "Show the installers' own output."))

_ONE_VALUE = {
    "--torch": "For several releases: bisect SCRIPT --releases A,B --exhaustive",
    "--source": "Choose one.",
    "--python-version": "Run the command once for each.",
    "--releases": "Join them with commas.",
    **dict.fromkeys(("--expect", "--expect-output"), "Join the patterns with |."),
    **dict.fromkeys(("--seen-on", "--python", "--package", "--project", "--cuda"), "Choose one."),
}
BISECT = ["seen_on", "exhaustive", "package", "torch"]
RANGE = ["oldest", "newest", "releases", "dry_run"]
BUG = [*SIGNATURES, "repeat", "cuda_as_cpu"]
_REPRO = ["arguments", "requirements", "project", "extras", "env", "data", "network"]
_CONSENT = ["unconfined", "yes", "max_download"]
_BUILD = ["device", "python_version", "cuda", "base_image", "whole"]
INSTALL = [*_BUILD, "index_url", "refresh", "verbose"]
RUN = [*_REPRO, *_CONSENT, *INSTALL, "backend", "channel", "timeout", "memory", "jobs"]
RUN_SCRIPT = [name for name in RUN if name not in ("project", "extras")]


def _refuse_repeats() -> None:
    """Refuse a flag that is given two values, since the parser would silently keep the last."""
    words = [part for word in own_words() for part in word.split("=", 1)]
    for flag, step in _ONE_VALUE.items():
        if len({value for word, value in pairwise(words) if word == flag}) > 1:
            raise InputError(f"{flag} is given twice, and takes one value.", step)


def _script_arguments(given: dict[str, Any]) -> dict[str, list[str]]:
    """Split off the words after --, unless they are a project's command or hold the script."""
    if not words_after_dashes() or "project" in given or "arguments" not in given:
        return {}
    words: list[str] = given["arguments"]
    start = len(words) - len(words_after_dashes())
    return {"arguments": words[:start], "script_arguments": words[start:]} if start > 0 else {}


def with_options(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command these flags. It gets them as Options, in its first parameter."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        def wrapper(**values: Any) -> None:
            if values.get("markdown") and values.get("json"):
                raise InputError("--markdown and --json both write the answer.", "Choose one.")
            _refuse_repeats()
            shared = {name: values.pop(name) for name in names}
            if shared.get("verbose"):
                logging.getLogger("torch_repro").setLevel(logging.INFO)
                logging.getLogger("torch_repro").addHandler(logging.StreamHandler())
            given = {n: v for n, v in shared.items() if v not in (None, _MEANS_DEFAULT.get(n))}
            try:
                with exiting_3_if_stopped():
                    command(make_options(given | _script_arguments(given)), **values)
            except KeyboardInterrupt:
                fail("Interrupted.", "The same command resumes.", 130)

        _, *own = signature(command).parameters.values()
        parameters = [parameter.replace(kind=_KEYWORD) for parameter in own]
        parameters += [
            Parameter(name, _KEYWORD, default=None, annotation=_FLAGS[name])
            for name in sorted(names, key=list(_FLAGS).index)
        ]
        update_wrapper(wrapper, command, assigned=("__name__", "__doc__"))
        vars(wrapper)["__signature__"] = Signature(parameters)
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return wrapper

    return decorate
