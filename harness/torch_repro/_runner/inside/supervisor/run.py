"""Run one job: start its script, watch it until it ends or meets a limit, and report."""

from __future__ import annotations

import ctypes
import json
import os
import resource
import select
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from . import bytecode, crashes, precompiled, scratch
from .processes import Child, descendants, exceeds, kill_descendants, memory_kills, new_python
from .sandbox.sandbox import Sandbox

if TYPE_CHECKING:
    from .processes import Become

KEPT_OUTPUT = 65536  # bytes at each end of each stream
POLL_SECONDS = 0.05
CHECKING_SHARE = 0.04  # the most of a core that memory checks, which read all of /proc, may take
EXIT_SECONDS = 10
PR_SET_CHILD_SUBREAPER = 36
STDIN = 0
LAUNCHERS = Path(__file__).parent.parent


class Output:
    """The start and the end of a stream are kept, and its middle is dropped."""

    def __init__(self) -> None:
        self.kept = b""
        self.dropped = 0

    def add(self, data: bytes) -> None:
        self.kept += data
        excess = len(self.kept) - 2 * KEPT_OUTPUT
        if excess > 0:
            self.kept = self.kept[:KEPT_OUTPUT] + self.kept[-KEPT_OUTPUT:]
            self.dropped += excess

    def text(self) -> str:
        gap = f"\n[{self.dropped} bytes left out]\n".encode() if self.dropped else b""
        return (self.kept[:KEPT_OUTPUT] + gap + self.kept[KEPT_OUTPUT:]).decode(errors="replace")


def watch(
    child: Child, sandbox: Sandbox, outputs: dict[int, Output], job: dict[str, Any], ended: Path
) -> str:
    """Collect output until the script ends. Returns the limit that it broke, if any."""
    now = next_check = script_last_seen = time.monotonic()
    deadline = now + job["seconds"]
    streams = list(outputs) if sys.argv[1:] else [STDIN, *outputs]
    if sandbox.listener is not None:
        streams.append(sandbox.listener)
    while not child.has_ended():
        is_ending = outputs.keys().isdisjoint(streams)
        readable, _, _ = select.select(streams, [], [], 0.002 if is_ending else POLL_SECONDS)
        for stream in readable:
            if stream == STDIN:
                sys.exit(1)
            if stream == sandbox.listener:
                sandbox.serve(POLL_SECONDS)
                continue
            data = os.read(stream, 1 << 16)
            outputs[stream].add(data)
            if not data:
                streams.remove(stream)
        now = time.monotonic()
        if sandbox.left_out.missed:
            return "too_thin"
        if now > deadline:
            return "timed_out"
        if now > next_check:
            spent = time.process_time()
            if exceeds(job["memory"]):
                return "out_of_memory"
            next_check = now + max(POLL_SECONDS, (time.process_time() - spent) / CHECKING_SHARE)
            if not os.path.lexists(ended):
                script_last_seen = now
            if now > script_last_seen + min(EXIT_SECONDS, job["seconds"] / 2):
                return "hung_on_exit"
    return ""


def read_the_rest(outputs: dict[int, Output]) -> None:
    for stream, output in outputs.items():
        os.set_blocking(stream, False)
        with suppress(BlockingIOError):
            output.add(os.read(stream, 1 << 20))
        os.close(stream)


def left_out(job: dict[str, Any], root: Path, sandbox: Sandbox) -> str:
    """Say what the run needed of a thin build in vain. An empty line means an unknown stub."""
    trace = scratch.read(root, f"home/{job['stub_trace']}") if job["stub_trace"] else ""
    return sandbox.left_out.missed or trace or "\n" * sandbox.left_out.has_entered_stub


def run(job: dict[str, Any], root: Path, become: Become) -> dict[str, object]:
    work, report = root / "work", root / "report"
    scratch.link_data(job["data"], work)
    if job["watcher"]:
        scratch.write_watcher(job["watcher"], root / "watcher")
    script = job["script"] if job["source"] is None else scratch.write_script(job, root / "script")
    launcher = LAUNCHERS / ("command.py" if job["command"] else "launch.py")
    command = [str(launcher), str(script), str(report), *job["command"], *job["arguments"]]
    job["writable"].append(str(scratch.short_name(root)))
    if job["models"]:
        os.makedirs(job["models"], exist_ok=True)
        job["writable"].append(job["models"])
    if job["precompiled"]:
        precompiled.lend(job["precompiled"], root / "tmp")
        job["environment"].append(job["precompiled"])
    sandbox = Sandbox(job, str(root), str(script), descendants)
    variables = sandbox.variables(scratch.variables(job, root))

    (out, out_end), (errors, error_end) = os.pipe(), os.pipe()
    outputs = {out: Output(), errors: Output()}

    def start(is_observed: bool) -> NoReturn:
        for ours in outputs:  # a warm run has no exec to close them
            os.close(ours)
        audit = {} if is_observed else {"TORCH_REPRO_AUDIT": str(root / "audit")}
        become(command, {**variables, **audit})

    is_container = job["wall"] == "container"
    kills, started = memory_kills(is_container), time.monotonic()
    streams = [os.open(os.devnull, os.O_RDONLY), out_end, error_end]
    child = Child(sandbox, str(work), start, streams)
    try:
        ending = watch(child, sandbox, outputs, job, root / "report.ended")
    finally:
        seconds = time.monotonic() - started
        crashes.wait_for_record(root)
        kill_descendants(child)
        read_the_rest(outputs)
        if sandbox.listener is None:
            sandbox.judge_afterwards(scratch.read(root, "audit"), outputs[errors].text())
        touched = sandbox.close()
    if job["bytecode"]:
        bytecode.note_for_later(job["bytecode"], sandbox.files.sources)
        if job["precompiled"] == "":
            precompiled.count(job["bytecode"], root / "tmp")

    if not ending and child.status and memory_kills(is_container) != kills:
        if is_container:
            ending = "out_of_memory"
        elif child.status == -signal.SIGKILL:
            ending = "killed_for_memory"
    stdout, stderr = (output.text() for output in outputs.values())
    own_script, has_failed = None if job["command"] else str(script), child.status != 0
    return {
        "stopped": ending or ("" if report.exists() else "not_launched"),
        "status": child.status,
        "script": str(script),
        "events": scratch.read(root, "report"),
        "crashes": crashes.first_and_last(root, own_script, sandbox.access) if has_failed else [],
        "stdout": stdout,
        "stderr": stderr,
        "seconds": round(seconds, 2),
        "left_out": left_out(job, root, sandbox),
        "files": scratch.files_to_keep(root, job["keep"]),
        "touched": touched,
    }


def prepare() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    if sys.platform == "linux":  # children that detach become ours, not init's
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def main() -> None:
    job = json.loads(
        Path(sys.argv[1]).read_bytes() if sys.argv[1:] else sys.stdin.buffer.readline()
    )
    prepare()
    if job["bytecode"]:
        bytecode.catch_up(job["bytecode"])
    root = scratch.create()
    try:
        result = run(job, root, new_python)
    finally:
        scratch.remove(root)
    print(json.dumps(result), flush=True)
