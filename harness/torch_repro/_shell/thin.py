"""Say at once when a shell needs what its thin build leaves out.

A run is then done again on a fuller build. What a person has typed cannot be, so they are told.
"""

import re
from collections.abc import Callable

from torch_repro._common.errors import TooThinError
from torch_repro._common.text import escape_controls, shorten
from torch_repro._install.spec import EnvSpec
from torch_repro._install.thin.evidence import refuse_if_noticed
from torch_repro._verdict.outcome import Ending, Outcome, without_colours

_MOST_TOLD = 10
_LONGEST_LINE = 2000
_ERROR = re.compile(r"(\w*(?:Error|Warning)): (.*)")
_STEP = "Start again with --whole."


class ThinWarnings:
    def __init__(self, spec: EnvSpec, tell: Callable[[str], None]) -> None:
        self.missed: list[str] = []
        self._spec, self._tell = spec, tell
        self._unfinished: dict[int, bytes] = {}  # the last line of each stream

    def note(self, name: str) -> None:
        name = shorten(escape_controls(name), 100)
        if self._add(name):
            self._tell(f"That needs {name}, which this thin build leaves out. {_STEP}")

    def read(self, stream: int, data: bytes) -> None:
        """Compiled code that finds the GPU's parts absent raises an error of its own."""
        if not self._spec.thin:
            return
        lines, _, rest = (self._unfinished.get(stream, b"") + data).rpartition(b"\n")
        self._unfinished[stream] = rest[-_LONGEST_LINE:]
        printed = (line for line in lines.split(b"\n") if b"Error" in line or b"Warning" in line)
        for line in printed:
            text = without_colours(line[:_LONGEST_LINE].decode(errors="replace"))
            if error := _ERROR.search(text):
                self._check(Outcome(Ending.RAISED, error[1], error[2]))

    def _check(self, error: Outcome) -> None:
        assert self._spec.thin
        try:
            refuse_if_noticed(error, self._spec.thin, self._spec.parts)
        except TooThinError as doubt:
            if self._add(doubt.missed or "the whole build"):
                self._tell(f"This may come from the thin build, since {doubt}. {_STEP}")

    def _add(self, name: str) -> bool:
        is_new = name not in self.missed and len(self.missed) < _MOST_TOLD
        self.missed += [name] if is_new else []
        return is_new
