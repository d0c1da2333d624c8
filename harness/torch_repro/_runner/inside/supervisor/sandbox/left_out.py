"""Notice a run that uses a file which its thin environment lacks; see _install/thin/overlay.py."""

from __future__ import annotations

import json
import os
import sys
from glob import escape, glob

MANIFEST = "lib/python*/site-packages/_torch_repro_left_out.json"
HASHED_FOR_A_CACHE_KEY = "triton/_C/libtriton.so"


class LeftOut:
    """Folders list the same names as on the whole build, but for those that stand for headers."""

    def __init__(self, trace: str | None, copy: str | None = None) -> None:
        """`trace` is the name of the file that stubs write to, or None if the build is whole.

        `copy` is a folder with a copy of the environment, which is used in its place.
        """
        self.missed = ""  # the first such file, by its path in site-packages
        self.has_entered_stub = False
        self.minds_stubs = True  # whether a look at a stub's file counts as a use
        self._trace = trace
        manifest: dict[str, list[str]] = {"stubs": [], "empty": [], "folders": []}
        environment = copy or os.path.realpath(os.path.dirname(os.path.dirname(sys.executable)))
        self._site = ""
        for path in glob(f"{escape(environment)}/{MANIFEST}") if trace else ():
            with open(path) as stream:
                manifest, self._site = json.load(stream), os.path.dirname(path) + "/"
        self._stubs, self._empty = (
            {self._site + name for name in manifest[kind]} for kind in ("stubs", "empty")
        )
        self._folders = tuple(self._site + name for name in manifest["folders"])

    def __contains__(self, path: str) -> bool:
        return path in self._empty or path in self._stubs or path.startswith(self._folders)

    def note(self, action: str, path: str) -> None:
        if self.missed or path not in self:
            return
        name = path[len(self._site) :]
        if name.startswith("triton/"):  # for its cache's key, it walks its folders
            is_missed = action == "read" and name != HASHED_FOR_A_CACHE_KEY
        elif path in self._stubs:
            is_missed = self.minds_stubs and action == "look_up"  # the loader only reads it
        else:
            is_missed = path in self._empty or action == "list" or not os.path.exists(path)
        self.missed = name if is_missed else ""

    def note_name(self, name: str) -> None:
        """A stub cannot leave its trace if the script has changed $HOME, but it tries."""
        self.has_entered_stub |= name == self._trace
