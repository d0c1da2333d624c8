"""What a command is asked to do. Each option is a flag, and most are keywords of the API."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

import msgspec
from packaging.version import Version

from torch_repro._common.errors import InputError
from torch_repro._common.versions import find_release, select_range
from torch_repro._script.cuda import parse_cuda
from torch_repro._script.header import Device

BackendName = Literal["venv", "docker"]


class Options(msgspec.Struct, frozen=True, kw_only=True):
    # What to run
    arguments: tuple[str, ...] = ()  # a script, a report, - or a URL; with `project`, a command
    script_arguments: tuple[str, ...] = ()
    project: str | None = None
    extras: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()
    cuda_as_cpu: bool = False
    workaround: bool = False
    env: tuple[str, ...] = ()
    data: tuple[str, ...] = ()
    network: bool = False
    unconfined: bool = False
    yes: bool = False  # to a report or to `reduce` on a system that cannot confine a run
    # What to look for
    expect: str | None = None
    expect_output: str | None = None
    expect_hang: bool = False
    repeat: Annotated[int, msgspec.Meta(ge=1)] | None = None
    # Which releases
    torch: Version | None = None
    oldest: Version | None = None
    newest: Version | None = None
    releases: tuple[Version, ...] = ()  # in place of a range
    seen_on: Version | None = None
    package: str = "torch"
    exhaustive: bool = False
    shard: tuple[int, int] = (1, 1)
    # Where and how
    device: Device | None = None  # None takes a GPU if there is one
    backend: BackendName | None = None
    python: str | None = None
    cuda: str | None = None
    base_image: str | None = None
    channel: str | None = None
    index_url: str | None = None
    timeout: Annotated[float, msgspec.Meta(gt=0)] = 300
    memory: int | None = None
    whole: bool = False
    whole_only: tuple[Version, ...] = ()  # releases to treat as --whole does; it has no flag
    builds: Literal["any", "alike", "default"] = "any"  # it has no flag; see packages/builds.py
    dry_run: bool = False
    refresh: bool = False
    jobs: Annotated[int, msgspec.Meta(ge=1)] = 2

    def select(self, versions: Sequence[Version]) -> list[Version]:
        """Those that are listed, or else those in the range; oldest first."""
        if not self.releases:
            return select_range(versions, self.oldest, self.newest)
        if self.oldest or self.newest:
            raise InputError("--releases stands in place of --from and --to.", "Choose one.")
        return sorted({find_release(versions, r, "One of --releases") for r in self.releases})


def make_options(given: Mapping[str, object]) -> Options:
    try:
        options = msgspec.convert(given, Options)
    except msgspec.ValidationError as error:
        raise InputError(f"An option is wrong: {error}.", "See docs/api.md.") from None
    if options.cuda is None:
        return options
    return msgspec.structs.replace(options, cuda=parse_cuda(options.cuda, "--cuda"))
