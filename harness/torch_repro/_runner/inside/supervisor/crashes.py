"""Read the records that torch_repro_crashes.py wrote, and name their lines and addresses.

This happens here because a container's libraries are out of the tool's reach. A run can write any
record, so a report's record makes the supervisor open only what that report could open itself.
"""

from __future__ import annotations

import fcntl
import linecache
import os
import re
import runpy
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import scratch, symbols
from .sandbox.access import Access

RECORDS = "report.crashes"
HEADING = "Fatal Python error"
SECONDS = 4
MOST_FRAMES = 128
LAUNCHER = Path(__file__).parent.parent / "launch.py"
THREAD = re.compile(r"^(?=Thread |Current thread )", re.MULTILINE)
PYTHON_FRAME = re.compile(r'^  File "(.*)", line (\d{1,9}) in ', re.MULTILINE)
ESCAPE = re.compile(r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U000[0-9a-f]{5})")
NATIVE_FRAME = re.compile(
    r"^([^\s\0][^\n\0]*?)(?:\(([\w.$]*)\+(0x[0-9a-f]+)\))? ?\[(0x[0-9a-f]+)\]$", re.MULTILINE
)


def wait_for_record(root: Path) -> None:
    """A crashed process leaves a fork behind, which locks the file until it has written it."""
    if scratch.lies_in(root, root / RECORDS):
        deadline = time.monotonic() + SECONDS
        with suppress(OSError), open(root / RECORDS) as stream:
            while time.monotonic() < deadline:
                with suppress(BlockingIOError):
                    fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    return
                time.sleep(0.005)


def first_and_last(root: Path, script: str | None, access: Access) -> list[dict[str, Any]]:
    """`script` is None for a project's command."""
    records = scratch.read(root, RECORDS).split(HEADING)[1:]
    return [
        {**own_line(record, root, script, access), "frames": native_frames(record, access)}
        for record in records[:1] + records[1:][-1:]
    ]


def own_line(record: str, root: Path, script: str | None, access: Access) -> dict[str, Any]:
    """Find the user's innermost line. A thread with none works for the main one, listed last."""
    is_own = runpy.run_path(str(LAUNCHER))["own_files"](str(root / "report"), script)
    threads = THREAD.split(record)
    current = [thread for thread in threads if thread.startswith("Current")]
    for escaped, line in PYTHON_FRAME.findall("".join([*current, threads[-1]])):
        file = ESCAPE.sub(lambda code: chr(int(code[1][1:], 16)), escaped)
        if file.isprintable() and is_own(file) and os.path.isfile(file):
            may_read = access.may_read(os.path.realpath(file))
            code = linecache.getline(file, int(line)).strip() if may_read else ""
            linecache.clearcache()  # a warm run's next script has the same path
            return {"file": short_name(file, root, script), "line": int(line), "code": code}
    return {}


def short_name(file: str, root: Path, script: str | None) -> str | None:
    if file == script:
        return None
    for folder in [Path(script).parent] if script else [root / "work", root / "site"]:
        if folder in Path(file).parents:
            return os.path.relpath(file, folder)
    return os.path.basename(file)


def native_frames(record: str, access: Access) -> list[dict[str, Any]]:
    """Every signal handler returns to one place. The crash lies below the last such frame."""
    lines = NATIVE_FRAME.findall(record)[:MOST_FRAMES]
    start = 1 + max((depth for depth, line in enumerate(lines) if line == lines[0]), default=0)
    frames: dict[int, dict[str, Any]] = {}
    for library in {line[0] for line in lines[start:]}:
        path = os.path.realpath(library if "/" in library else sys.executable)
        is_installed = path in access.system
        may_open = os.path.isfile(path) and (is_installed or not access.hides_files)
        own = {depth: line for depth, line in enumerate(lines[start:]) if line[0] == library}
        exports = symbols.addresses_of(path, [x[1] for x in own.values()]) if may_open else {}
        # A caller's frame holds the address that follows its call.
        addresses = {
            depth: exports.get(export, 0) + int(offset or absolute, 16) - bool(depth)
            for depth, (_, export, offset, absolute) in own.items()
        }
        names = symbols.names_at(path, addresses.values()) if may_open else {}
        for depth, address in addresses.items():
            frames[depth] = {
                "library": os.path.basename(path),
                "address": address,
                "function": names.get(address, ""),
                "is_installed": is_installed and may_open,
            }
    return [frames[depth] for depth in sorted(frames)]
