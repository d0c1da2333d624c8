"""Judge what a run does to files, and remember what it used and what it was refused."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable

from ..states import state_of
from .access import HOUSEKEEPING, Access, Paths
from .left_out import LeftOut

MOST_PATHS = 20_000
TOO_MANY = {"": "more files were used than are remembered"}
"""No path is ever in this state, so an outcome with this input is run again."""


class Files:
    """Each method takes a real path, and returns the error to fail the call with, or None."""

    def __init__(
        self,
        access: Access,
        script: str,
        is_copy: bool,
        refuse: Callable[[str, str], None],
        left_out: LeftOut,
    ) -> None:
        self.left_out = left_out
        self.seen: dict[str, str] = {}  # the user's paths, in the state that the run found them in
        self.links: dict[str, str] = {}  # the other names by which it reached those paths
        self.changed: dict[str, None] = {}  # outside the scratch folder, where nothing forbids it
        self.made: set[str] = set()  # in the shared folders
        self.sources: set[str] = set()  # the environment's, which Python may have had to compile
        self._access, self._refuse = access, refuse
        self._script_folder = os.path.dirname(script)
        self._copies = Paths([self._script_folder] if is_copy else [])
        self._is_listed_for_imports = False

    def is_routine(self, name: str) -> bool:
        """Whether it is a system file. Most reads are, and their names need not be resolved."""
        if "/.." in name:  # as when the loader searches for a library
            name = os.path.normpath(name)
        if name not in self._access.system or name.startswith(("/etc", "/proc")):
            return False
        if name in self.left_out:
            return False
        if name.endswith(".py"):
            self.sources.add(name)
        return True

    def look_up(self, path: str) -> int | None:
        self.left_out.note("look_up", path)
        if self._is_own_to_read(path) or path in self._access.shared:
            return None
        if path in self._access.above_system:  # an outcome must outlive its environment's folder
            return None
        return self._use(path, self._access.may_look_up(path))

    def read(self, path: str) -> int | None:
        self.left_out.note("read", path)
        if self._is_own_to_read(path):
            return None
        return self._use(path, self._access.may_read(path))

    def list(self, path: str) -> int | None:
        self.left_out.note("list", path)
        if self.is_runs_own(path) or path in self._access.shared:
            return None
        if self._access.hides_files and path in self._access.import_folders:
            return None
        if path == self._script_folder and not self._is_listed_for_imports:
            self._is_listed_for_imports = True
            return None
        return self._use(path, self._access.may_read(path), with_names=True)

    def write(self, path: str) -> int | None:
        is_stream = path.startswith(("/proc/", "/memfd:")) and not path.startswith("/proc/sys")
        if is_stream or path in self._access.devices or path in self._access.shared:
            return None
        return self.replace(path)

    def make(self, path: str) -> int | None:
        if os.path.lexists(path) and self._access.may_look_up(path):
            return self.look_up(path)  # the call fails by itself, as in makedirs(exist_ok=True)
        return None if path in self._access.shared else self.replace(path)

    def ask_if_writable(self, path: str) -> int | None:
        """Answer as if there were no wall, so that only a real write is refused."""
        error = self.look_up(path)
        if error or self._access.wall != "namespaces" or self.is_runs_own(path):
            return error
        return 0 if os.access(path, os.W_OK) else None

    def change(self, path: str) -> int | None:
        """Change or delete what must exist already."""
        return self._fail_if_absent(path) or self.replace(path)

    def replace(self, path: str) -> int | None:
        if self.is_runs_own(path):
            return None
        error = self._fail_if_absent(os.path.dirname(path))
        if error:
            return error
        if not self._access.wall:
            if len(self.changed) < MOST_PATHS and not HOUSEKEEPING.match(path):
                self.changed[path] = None
            return self._use(path, is_allowed=True)
        if not HOUSEKEEPING.match(path):
            self._refuse("write", path)
        return errno.EROFS

    def note_name(self, name: str, path: str) -> None:
        """Remember a name that has a link in it, since the link may lead elsewhere next time."""
        is_passing = name in self._access.writable or name.startswith(("/proc/", "/dev/fd/"))
        if name != path and path in self.seen and not is_passing and len(self.links) < MOST_PATHS:
            self.links[name] = path

    def _fail_if_absent(self, path: str) -> int | None:
        """A call on an absent path fails anyway, so it is no refusal. A container cannot tell."""
        if self._access.wall == "container" or os.path.lexists(path) or self.is_runs_own(path):
            return None
        self.look_up(path)
        return errno.ENOENT

    def _use(self, path: str, is_allowed: bool, with_names: bool = False) -> int | None:
        access = self._access
        is_the_users = not (path in access.system or path in access.data or path in access.devices)
        is_news = not HOUSEKEEPING.match(path) and (path not in self.seen or with_names)
        if is_news and not is_allowed and os.path.exists(path):
            self._refuse("read", path)
        elif is_news and is_the_users:
            self._remember(path, state_of(path, with_names))
        return None if is_allowed else errno.ENOENT

    def _is_own_to_read(self, path: str) -> bool:
        """What a container's /tmp lacks may be a file of the user's. The tool looks for it."""
        in_tmp = self._access.wall == "container" and path.startswith("/tmp/")
        if in_tmp and path not in self._access.writable and not os.path.lexists(path):
            return False
        return self.is_runs_own(path)

    def _remember(self, path: str, state: str) -> None:
        self.seen.update({path: state} if len(self.seen) < MOST_PATHS else TOO_MANY)

    def is_runs_own(self, path: str) -> bool:
        """Whether it lies in the scratch folder, or under a name that was free in a shared one."""
        if path in self._copies:
            return False
        if path in self._access.writable:
            return True
        for folder in self._access.shared:
            if path.startswith(folder + "/"):
                entry = f"{folder}/{path[len(folder) + 1 :].partition('/')[0]}"
                if entry not in self.made and not os.path.lexists(entry):
                    self.made.add(entry)
                return entry in self.made
        return False
