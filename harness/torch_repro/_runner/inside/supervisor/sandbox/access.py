"""What one run may touch. The walls enforce it, and the observer explains it."""

from __future__ import annotations

import os
import re
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from glob import escape, glob
from typing import Any

PROGRAM_PARTS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "include", "*-linux-*")
SHARED_PARTS = ("etc", "share", "ssl", "conda-meta", "pyvenv.cfg")
"""Only these parts of a prefix are the system's: people keep their work in /usr/src/app."""
SYSTEM = (
    *("/proc", "/sys", "/.dockerenv", "/etc/resolv.conf", "/nix/store", "/gnu/store"),
    *("/usr/local/cuda*", "/usr/local/nvidia", "/opt/cuda*", "/opt/nvidia", "/opt/rocm*"),
    *("/opt/intel", "/opt/rh", "/opt/amazon", "/opt/hpcx"),
)
DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty")
GPU_DEVICES = ("/dev/nvidia*", "/dev/dri", "/dev/kfd", "/dev/dxg", "/dev/infiniband")
TERMINALS = ("/dev/ptmx", "/dev/pts")
PATHS_IN_VARIABLES = ("LD_LIBRARY_PATH", "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE")
HOUSEKEEPING = re.compile(
    r""".*/__pycache__(/|$) | /dev/(char|log)\b | /var/cache/(ldconfig|fontconfig)
    | /var/lib/libuuid | /run/uuidd | /(dev|run)/nvidia | /tmp/nvidia-(mps|log)""",
    re.VERBOSE,
)
"""Python, the C library and GPU drivers try these on their own, and do as well without them."""


class Paths:
    """Some files and folders, with all that lies below them."""

    def __init__(self, paths: Iterable[str]) -> None:
        self.tops: list[str] = []
        self._prefixes: tuple[str, ...] = ()
        for path in sorted(set(paths)):
            if path not in self:
                self.tops.append(path)
                self._prefixes += (path.rstrip("/") + "/",)

    def __contains__(self, path: str) -> bool:
        return (path + "/").startswith(self._prefixes)


class Access:
    """Every path here is a real one, with no link in it."""

    def __init__(self, job: dict[str, Any], root: str) -> None:
        self.root = root
        self.wall: str | None = job["wall"]
        self.has_network: bool = job["network"]
        self.has_gpu: bool = job["gpu"]
        self.hides_files: bool = job["untrusted"] and self.wall in ("namespaces", "landlock")
        self.links: dict[str, str] = {}  # those on the way to the paths below, with their targets

        self.writable = self._existing([root, *job["writable"]])
        self.data = self._existing(job["data"].values())
        self.system = self._existing([*system_paths(), *job["environment"]])
        self.above_system = {folder for path in self.system.tops for folder in parents(path)}
        self.import_folders = {self._follow(f) for f in job["import_folders"] if os.path.isdir(f)}
        devices = DEVICES + (GPU_DEVICES if self.has_gpu else ())
        self.devices = self._existing(matching(devices + (() if self.hides_files else TERMINALS)))
        given = (self.writable, self.data, self.system, self.devices)
        self.readable = Paths(path for paths in given for path in paths.tops)
        # The system keeps these from other users, but not from root.
        secrets = private_parts("/etc") if self.hides_files and os.geteuid() == 0 else ()
        self.secrets = Paths(path for path in secrets if path not in self.data)
        self._on_the_way = self.import_folders | {
            folder for path in (*self.readable.tops, *self.links) for folder in parents(path)
        }

        # A run may add names of its own to these, such as a data loader's shared memory.
        self.shared = ["/dev/shm"]
        if self.wall == "container" or (self.wall == "namespaces" and self.hides_files):
            self.shared.append("/tmp")

    def may_read(self, path: str) -> bool:
        return not self.hides_files or (path in self.readable and path not in self.secrets)

    def may_look_up(self, path: str) -> bool:
        """Whether the run may learn that it exists."""
        return not self.hides_files or path in self.readable or path in self._on_the_way

    def _existing(self, paths: Iterable[str]) -> Paths:
        return Paths(self._follow(path) for path in paths if os.path.exists(path))

    def _follow(self, path: str) -> str:
        """Find the real path, and note each link that leads to it."""
        real = "/"
        for name in path.split("/"):
            step = os.path.normpath(os.path.join(real, name))
            if os.path.islink(step):
                self.links[step] = os.readlink(step)
                step = self._follow(os.path.join(real, self.links[step]))
            real = step
        return real


def system_paths() -> list[str]:
    """The system, this Python, the compilers, and the programs that start a run."""
    environment = os.path.dirname(os.path.dirname(sys.executable))
    prefixes = {"", "/usr", "/usr/local", sys.base_prefix, environment}
    compilers = [shutil.which(os.environ.get(name) or "g++") for name in ("CC", "CXX")]
    programs = [sys.executable, *filter(None, compilers)]
    program_prefixes = {os.path.dirname(os.path.dirname(os.path.realpath(p))) for p in programs}

    patterns = list(SYSTEM)
    for prefix in prefixes | program_prefixes:
        holds_users_files = prefix not in prefixes or prefix.endswith("/.local")
        parts = PROGRAM_PARTS + (() if holds_users_files else SHARED_PARTS)
        patterns += [f"{escape(prefix)}/{part}" for part in parts]
    named = [path for name in PATHS_IN_VARIABLES for path in os.environ.get(name, "").split(":")]
    launchers = parents(__file__)[2]
    return [*matching(patterns), *programs, *filter(os.path.isabs, named), launchers]


def matching(patterns: Iterable[str]) -> list[str]:
    return [path for pattern in patterns for path in glob(pattern)]


def parents(path: str) -> list[str]:
    parent = os.path.dirname(path)
    return [] if parent == path else [parent, *parents(parent)]


def private_parts(folder: str) -> Iterator[str]:
    """What only some users may read, such as passwords and keys."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink():
                continue
            if not entry.stat().st_mode & stat.S_IROTH:
                yield entry.path
            elif entry.is_dir():
                yield from private_parts(entry.path)
