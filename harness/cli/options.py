"""The arguments that several commands share."""

import inspect
from collections.abc import Callable
from enum import StrEnum
from functools import update_wrapper
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from harness.cli.terminal import show_installers
from harness.core.cuda import parse_cuda
from harness.core.declared import declare
from harness.core.errors import InputError, StoppedError
from harness.core.header import MOST_REPEATS
from harness.core.text import parse_size
from harness.jobs.settings import Settings, Subject


class DeviceChoice(StrEnum):
    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"


class ChannelChoice(StrEnum):
    STABLE = "stable"
    NIGHTLY = "nightly"
    TEST = "test"


class BackendChoice(StrEnum):
    AUTO = "auto"
    VENV = "venv"
    DOCKER = "docker"


_LONGEST_TIMEOUT = 7 * 24 * 3600

From = Annotated[
    str | None,
    Option("--from", metavar="V", help="The oldest release to try; 1.12 covers every 1.12.x."),
]
To = Annotated[str | None, Option("--to", metavar="V", help="The newest release to try.")]
With = Annotated[
    list[str] | None, Option("--with", metavar="REQUIREMENT", help="Install this too.")
]
DryRun = Annotated[bool, Option("--dry-run", help="Say what would be downloaded, and stop.")]
Markdown = Annotated[bool, Option("--markdown", help="Print the answer ready for an issue.")]
CudaAsCpu = Annotated[
    bool, Option("--cuda-as-cpu", help="Map hard-coded CUDA to the CPU, as a stand-in for a GPU.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]


def one_format(markdown: bool, json: bool) -> None:
    if markdown and json:
        raise InputError("--markdown and --json both write the answer.", "Choose one.")


def _option(metavar: str | None, text: str, *names: str, **more: Any) -> Any:
    return Option(*names, metavar=metavar, help=text, **more)


def _subject(
    words: Annotated[
        list[str] | None,
        Argument(
            metavar="SCRIPT",
            help="A script that fails while the bug is there; a report, a notebook, - or an "
            "issue's URL; or, after --project DIR --, a command.",
        ),
    ] = None,
    expect: Annotated[
        str | None, _option("REGEX", "A failure whose 'Type: message' matches.")
    ] = None,
    expect_output: Annotated[
        str | None, _option("REGEX", "Printed text or a warning that matches.")
    ] = None,
    expect_hang: Annotated[
        bool, _option(None, "A run that reaches --timeout.", "--expect-hang")
    ] = False,
    repeat: Annotated[
        int | None,
        _option("N", "For a flaky bug: a release passes after N runs.", min=1, max=MOST_REPEATS),
    ] = None,
    cuda_as_cpu: CudaAsCpu = False,
    requirements: With = None,
    project: Annotated[
        Path | None, _option("DIR", "Install this project, and run a command in it.")
    ] = None,
    extras: Annotated[
        list[str] | None, _option("NAME", "An extra of the project.", "--extra")
    ] = None,
    env: Annotated[list[str] | None, _option("NAME[=VALUE]", "Set or pass on a variable.")] = None,
    data: Annotated[list[Path] | None, _option("PATH", "A file or folder to read.")] = None,
    network: Annotated[
        bool, _option(None, "Allow downloads, into one model cache.", "--network")
    ] = False,
) -> Subject:
    return Subject(
        words=tuple(words or ()),
        expect=expect,
        expect_output=expect_output,
        expect_hang=expect_hang,
        repeat=repeat,
        cuda_as_cpu=cuda_as_cpu,
        requirements=tuple(requirements or ()),
        project=project,
        extras=tuple(extras or ()),
        declared=declare(env or (), map(str, data or ()), network, str(project or "")),
    )


def _settings(
    device: Annotated[
        DeviceChoice, _option(None, "auto takes a GPU if there is one.")
    ] = DeviceChoice.AUTO,
    backend: Annotated[
        BackendChoice, _option(None, "auto takes Docker if its engine offers a GPU.")
    ] = BackendChoice.AUTO,
    cuda: Annotated[
        str | None, _option("X.Y", "Use the builds for this CUDA version only.")
    ] = None,
    base_image: Annotated[
        str | None, _option("NAME", "What images are built on.", envvar="TORCH_REPRO_BASE_IMAGE")
    ] = None,
    timeout: Annotated[float, _option("SECONDS", "The time limit of one run.")] = 300,
    memory: Annotated[
        str | None, _option("SIZE", "The memory limit of one run.", show_default="8GB")
    ] = None,
    index_url: Annotated[str | None, _option("URL", "Take every package from this index.")] = None,
    channel: Annotated[
        ChannelChoice, _option(None, "PyTorch's releases, nightlies or release candidates.")
    ] = ChannelChoice.STABLE,
    refresh: Annotated[bool, _option(None, "Do again what is stored.", "--refresh")] = False,
    jobs: Annotated[int, _option("N", "How many releases to work on at once.", min=1)] = 2,
    verbose: Annotated[
        bool, _option(None, "Show the installers' own output.", "--verbose")
    ] = False,
) -> Settings:
    if not 0 < timeout <= _LONGEST_TIMEOUT:
        raise InputError(f"--timeout is {timeout:g}.", "Give seconds, above 0 and up to a week.")
    limit = None if memory is None else parse_size(memory, "--memory")
    if limit is not None and limit < 10_000_000:
        raise InputError(f"--memory is {memory}, too little to start Python.", "Write it like 4GB.")
    if verbose:
        show_installers()
    return Settings(
        device=None if device == "auto" else "cpu" if device == "cpu" else "cuda",
        backend=None if backend == "auto" else "venv" if backend == "venv" else "docker",
        cuda=None if cuda is None else parse_cuda(cuda, "--cuda"),
        base_image=base_image,
        timeout=timeout,
        memory=limit,
        index_url=index_url,
        channel=None if channel == "stable" else channel.value,
        refresh=refresh,
        jobs=jobs,
    )


Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def with_settings(*only: str) -> Decorator:
    return _with_group(_settings, only)


def with_subject(*only: str) -> Decorator:
    return _with_group(_subject, only)


def _with_group(build: Callable[..., object], only: tuple[str, ...]) -> Decorator:
    """Give a command the options of `build`, or only some, in place of its first parameter."""
    shared = {
        name: parameter
        for name, parameter in inspect.signature(build).parameters.items()
        if name in only or not only
    }

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        def wrapper(*built: object, **values: Any) -> None:
            try:
                command(build(**{name: values.pop(name) for name in shared}), *built, **values)
            except KeyboardInterrupt:
                raise StoppedError("Interrupted.", "The same command resumes.") from None

        parameters = [*inspect.signature(command).parameters.values(), *shared.values()][1:]
        parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
        update_wrapper(wrapper, command, assigned=("__name__", "__doc__"))
        vars(wrapper)["__signature__"] = inspect.Signature(parameters)
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return wrapper

    return decorate
