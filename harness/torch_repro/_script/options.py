"""These are the options of a command, and the inputs that they give to a run.

Each option is a flag, and most are also keywords of the Python calls.
"""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from packaging.version import Version

from torch_repro._common.errors import InputError
from torch_repro._common.versions import find_release, select_range
from torch_repro._script.cuda import parse_cuda
from torch_repro._script.header import Device

BackendName = Literal["venv", "docker"]

_SECRET_NAME = re.compile(r"TOKEN|SECRET|KEY|PASS|CREDENTIAL|AUTH|COOKIE", re.IGNORECASE)
_LOGIN_OR_TOKEN = re.compile(r"://[^/]*@|[\w+/-]{32}")
_SHORTEST_SECRET = 4
_LONGEST_FRAGMENT = 128
_RESERVED = ("HOME", "TMPDIR", "PATH", "PYTHONPATH", "PYTHONHOME", "CUDA_VISIBLE_DEVICES")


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
    yes: bool = False  # it lets a report, or `reduce`, run on a system that cannot confine it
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
    source: str | None = None  # its repository, in which `explain` looks for the commit
    exhaustive: bool = False
    shard: tuple[int, int] = (1, 1)
    # Where and how
    device: Device | None = None  # None takes a GPU if there is one
    backend: BackendName | None = None
    python: str | None = None
    python_version: str | None = None  # like 3.12; None takes each release's usual Python
    cuda: str | None = None
    base_image: str | None = None
    channel: str | None = None
    index_url: str | None = None
    timeout: Annotated[float, msgspec.Meta(gt=0)] = 300
    memory: int | None = None
    max_download: Annotated[int, msgspec.Meta(ge=0)] | None = None
    # --yes sets this too. An answer to another question, which also sets `yes`, does not.
    agrees_to_any_size: bool = False
    whole: bool = False
    whole_only: tuple[Version, ...] = ()  # these are treated as by --whole; it has no flag
    builds: Literal["any", "alike", "default"] = "any"  # it has no flag; see _install/builds.py
    dry_run: bool = False
    refresh: bool = False
    jobs: Annotated[int, msgspec.Meta(ge=1)] = 2

    def select(self, versions: Sequence[Version]) -> list[Version]:
        """Return the versions that --releases lists, or else those in the range, oldest first."""
        if not self.releases:
            return select_range(versions, self.oldest, self.newest)
        if self.oldest or self.newest:
            raise InputError("--releases stands in place of --from and --to.", "Choose one.")
        return sorted({find_release(versions, r, "One of --releases") for r in self.releases})


def make_options(given: Mapping[str, object]) -> Options:
    try:
        options = msgspec.convert({**given, "agrees_to_any_size": bool(given.get("yes"))}, Options)
    except msgspec.ValidationError as error:
        raise InputError(f"An option is wrong: {error}.", "See docs/api.md.") from None
    if options.python_version is not None:
        options = msgspec.structs.replace(options, python_version=_python(options.python_version))
    if options.cuda is None:
        return options
    return msgspec.structs.replace(options, cuda=parse_cuda(options.cuda, "--cuda"))


def _python(text: str) -> str:
    """Read 3.12, or the same as tox, wheels and commands write it."""
    match = re.fullmatch(r"(?:py(?:thon)?|cp)? ?3\.?([7-9]|[1-9]\d)", text.strip().lower())
    if not match:
        step = "Give a minor version from 3.7 on, like 3.12."
        raise InputError(f"--python-version is {text!r}.", step)
    return f"3.{match[1]}"


@dataclass(frozen=True)
class DeclaredInputs:
    """The user gives these to a run on purpose: variables, data and the network."""

    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    secrets: frozenset[str] = frozenset()  # these variables are neither printed nor stored
    # The key is the path in the working folder.
    data: Mapping[Path, Path] = field(default_factory=dict)
    network: bool = False
    unconfined: bool = False

    def __bool__(self) -> bool:
        return bool(self.env or self.data or self.network)

    @property
    def env_flags(self) -> list[str]:
        return [n if n in self.secrets else f"{n}={value}" for n, value in self.env.items()]

    def data_state(self) -> list[tuple[str, int, int]]:
        """List each data file's name, size and time, since data may be too large to hash."""
        files = (file for path in self.data.values() for file in [path, *sorted(path.rglob("*"))])
        stats = {str(file): file.stat() for file in files if file.is_file()}
        return [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()]

    def redact(self, text: str) -> str:
        """Replace each secret with its name.

        Its ends are replaced too, since pytest cuts the middle out of a long value.
        """
        for name, value in self._secrets_longest_first():
            text = text.replace(value, f"<{name}>")
            for length in reversed(range(_SHORTEST_SECRET, min(len(value), _LONGEST_FRAGMENT + 1))):
                text = text.replace(f"{value[:length]}...", f"<part of {name}>...")
                text = text.replace(f"...{value[-length:]}", f"...<part of {name}>")
        return text

    def reveal(self, text: str) -> str:
        for name, value in self._secrets_longest_first():
            text = text.replace(f"<{name}>", value)
        return text

    def _secrets_longest_first(self) -> list[tuple[str, str]]:
        names = sorted(self.secrets, key=lambda name: len(self.env[name]), reverse=True)
        return [(name, self.env[name]) for name in names if len(self.env[name]) >= _SHORTEST_SECRET]


def declare(
    env: Iterable[str] = (),
    data: Iterable[str] = (),
    network: bool = False,
    project: str | None = None,
    unconfined: bool = False,
) -> DeclaredInputs:
    """Check what the user gives to a run.

    An item of `env` is NAME=VALUE, or NAME to pass on a variable of this process.
    """
    values = {}
    secrets = set()
    for text in env:
        name, has_value, value = text.partition("=")
        if not re.fullmatch(r"[A-Za-z_]\w*", name):
            raise InputError("An --env does not start with a name.", "Write NAME or NAME=VALUE.")
        if name in _RESERVED:
            raise InputError(f"--env cannot set {name}: each run gets its own.", "Leave it out.")
        if not has_value and name not in os.environ:
            raise InputError(f"--env {name} is not set here.", f"Export it, or write {name}=VALUE.")
        values[name] = value if has_value else os.environ[name]
        if not has_value or _SECRET_NAME.search(name) or _LOGIN_OR_TOKEN.search(value):
            secrets.add(name)
    paths = _place_data(data, project)
    variables = dict(sorted(values.items()))
    return DeclaredInputs(variables, frozenset(secrets), paths, network, unconfined)


def _place_data(data: Iterable[str], project: str | None) -> dict[Path, Path]:
    """Choose where each --data path appears in the working folder.

    A path inside the project keeps its relative place. Any other appears under its name.
    """
    placed: dict[Path, Path] = {}
    for text in data:
        path = Path(os.path.abspath(text))
        if not path.exists():
            raise InputError(f"--data {path} does not exist.", "Check the path.")
        place = Path(path.name)
        if project is not None and path.parent.resolve().is_relative_to(Path(project).resolve()):
            place = path.parent.resolve().relative_to(Path(project).resolve()) / path.name
        if placed.setdefault(place, path) != path:
            raise InputError(f"Two --data are called {place}.", "Give a folder that holds both.")
    return placed
