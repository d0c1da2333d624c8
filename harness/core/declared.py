"""What the user hands to a run on purpose: variables, data, and the network."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from harness.core.errors import InputError

_SECRET_NAME = re.compile(r"TOKEN|SECRET|KEY|PASS|CREDENTIAL|AUTH|COOKIE", re.IGNORECASE)
_SHORTEST_SECRET = 4
_SHORTEST_END, _LONGEST_END = 4, 128
_OURS = ("HOME", "TMPDIR", "PATH", "PYTHONPATH", "PYTHONHOME", "CUDA_VISIBLE_DEVICES")


@dataclass(frozen=True)
class Declared:
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    secrets: frozenset[str] = frozenset()
    """The variables whose values are neither printed nor stored."""
    data: tuple[Path, ...] = ()
    network: bool = False
    project: Path | None = None

    def __bool__(self) -> bool:
        return bool(self.env or self.data or self.network)

    @property
    def env_flags(self) -> list[str]:
        return [n if n in self.secrets else f"{n}={value}" for n, value in self.env.items()]

    def data_state(self) -> list[tuple[str, int, int]]:
        """Names, sizes and ages: data may be too large to hash."""
        files = (file for path in self.data for file in [path, *sorted(path.rglob("*"))])
        found = {str(file): file.stat() for file in files if file.is_file()}
        return [(name, status.st_size, status.st_mtime_ns) for name, status in found.items()]

    @property
    def places(self) -> dict[Path, Path]:
        """Data lies in the working folder under its name, or where it lay in the project."""

        def place(path: Path) -> Path:
            real = path.parent.resolve() / path.name
            if self.project and self.project in real.parents:
                return real.relative_to(self.project)
            return Path(path.name)

        return {place(path): path for path in self.data}

    def redact(self, text: str) -> str:
        """The ends of a secret go too, since pytest cuts the middle out of a long value."""
        for name, value in self._hidden:
            text = text.replace(value, f"<{name}>")
            for length in range(min(len(value) - 1, _LONGEST_END), _SHORTEST_END - 1, -1):
                text = text.replace(f"{value[:length]}...", f"<part of {name}>...")
                text = text.replace(f"...{value[-length:]}", f"...<part of {name}>")
        return text

    def reveal(self, text: str) -> str:
        for name, value in self._hidden:
            text = text.replace(f"<{name}>", value)
        return text

    @property
    def _hidden(self) -> list[tuple[str, str]]:
        long_enough = (name for name in self.secrets if len(self.env[name]) >= _SHORTEST_SECRET)
        return sorted(((name, self.env[name]) for name in long_enough), key=lambda x: -len(x[1]))


def declare(env: Iterable[str] = (), data: Iterable[Path] = (), network: bool = False) -> Declared:
    """`env` holds NAME=VALUE, or NAME for a variable that is passed on."""
    values, secrets = {}, set()
    for text in env:
        name, given, value = text.partition("=")
        if not re.fullmatch(r"[A-Za-z_]\w*", name):
            raise InputError("An --env does not start with a name.", "Write NAME or NAME=VALUE.")
        if name in _OURS:
            raise InputError(f"--env cannot set {name}: each run gets its own.", "Leave it out.")
        if not given and name not in os.environ:
            raise InputError(f"--env {name} is not set here.", f"Export it, or write {name}=VALUE.")
        values[name] = value if given else os.environ[name]
        if not given or _SECRET_NAME.search(name) or re.search(r"://[^/]*@|[\w+/-]{32}", value):
            secrets.add(name)
    paths: dict[str, Path] = {}
    for path in map(Path, map(os.path.abspath, data)):
        if not path.exists():
            raise InputError(f"--data {path} does not exist.", "Check the path.")
        if paths.setdefault(path.name, path) != path:
            raise InputError(
                f"Two --data are called {path.name}.", "Give a folder that holds both."
            )
    return Declared(
        dict(sorted(values.items())), frozenset(secrets), tuple(paths.values()), network
    )
