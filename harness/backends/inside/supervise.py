"""Run one script under limits, end everything that it started, and print what happened as JSON.

The job is JSON: the file that the argument names, or else one line on standard input. When that
input closes, the tool has gone or has been interrupted, and the run is ended at once.
"""

from __future__ import annotations

import base64
import ctypes
import json
import os
import re
import resource
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

sys.path.append(os.path.dirname(__file__))  # -I leaves it out
confine = __import__("confine")

KEPT_OUTPUT = 65536  # bytes at each end of each stream
KEPT_FILES = 64_000_000  # bytes in all
LARGEST_COPY = 10_000_000  # bytes; a larger file is linked
POLL_SECONDS = 0.05
CHECKING_SHARE = 0.04  # of a core, at most: a look at memory reads every process on the machine
EXIT_SECONDS = 10
PR_SET_CHILD_SUBREAPER = 36
STDIN = 0


class Output:
    """The two ends of a stream."""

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


def read(path: str) -> str:
    try:
        return Path(path).read_bytes().decode(errors="replace")
    except OSError:
        return ""


def descendants() -> dict[int, int]:
    """The processes below this one, and the resident bytes of each."""
    table = []
    if sys.platform == "linux":
        for name in filter(str.isdigit, os.listdir("/proc")):
            fields = read(f"/proc/{name}/stat").rpartition(")")[2].split()
            if fields:
                parent, pages = int(fields[1]), int(fields[21])
                table.append((int(name), parent, pages * resource.getpagesize()))
    else:
        with subprocess.Popen(["ps", "-axo", "pid=,ppid=,rss="], stdout=subprocess.PIPE) as ps:
            rows = [list(map(int, row.split())) for row in ps.stdout or ()]
        table = [(pid, parent, size * 1024) for pid, parent, size in rows if pid != ps.pid]
    found: dict[int, int] = {}
    generation = {os.getpid(): 0}
    while generation:
        generation = {pid: size for pid, parent, size in table if parent in generation}
        found.update(generation)
    return found


def exceeds(limit: int) -> bool:
    """Resident size is quick to read, but counts libraries, and shared pages many times over."""

    def own(pid: int, resident: int) -> int:
        sizes = re.findall(r"Pss_(?:Anon|Shmem): +(\d+)", read(f"/proc/{pid}/smaps_rollup"))
        return 1024 * sum(map(int, sizes)) if sizes else resident

    processes = descendants()
    return sum(processes.values()) > limit and sum(own(*item) for item in processes.items()) > limit


def memory_kills(contained: bool) -> list[str]:
    """The kernel's count of the processes that it killed for memory, here or on the machine."""
    cgroup = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")
    counts = "".join(map(read, cgroup)) if contained else ""
    return re.findall(r"^oom_kill (\d+)", counts or read("/proc/vmstat"), re.MULTILINE)


def kill_descendants(child: subprocess.Popen[bytes]) -> None:
    with suppress(OSError):
        os.killpg(child.pid, signal.SIGKILL)
    child.wait()
    deadline = time.monotonic() + 10
    while time.monotonic() < deadline:
        processes = descendants()
        if not processes:
            return
        for pid in processes:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
            with suppress(OSError):
                os.waitpid(pid, os.WNOHANG)
        time.sleep(0.005)


def watch(
    child: subprocess.Popen[bytes], outputs: dict[int, Output], job: dict[str, Any], ended: Path
) -> str:
    """Collect output until the script ends. Returns the limit that it broke, if any."""
    now = next_check = script_last_seen = time.monotonic()
    deadline = now + job["seconds"]
    streams = list(outputs) if sys.argv[1:] else [STDIN, *outputs]
    while child.poll() is None:
        is_ending = outputs.keys().isdisjoint(streams)
        readable, _, _ = select.select(streams, [], [], 0.002 if is_ending else POLL_SECONDS)
        for stream in readable:
            if stream == STDIN:
                sys.exit(1)
            data = os.read(stream, 1 << 16)
            outputs[stream].add(data)
            if not data:
                streams.remove(stream)
        now = time.monotonic()
        if now > deadline:
            return "timed_out"
        if now > next_check:
            spent = time.process_time()
            if exceeds(job["memory"]):
                return "out_of_memory"
            next_check = now + max(POLL_SECONDS, (time.process_time() - spent) / CHECKING_SHARE)
            if not ended.exists():
                script_last_seen = now
            if now > script_last_seen + min(EXIT_SECONDS, job["seconds"] / 2):
                return "hung_on_exit"
    return ""


def files_to_keep(folder: Path, patterns: list[str]) -> dict[str, str] | None:
    """By name, in base64. None if they are too large."""
    files = {path for pattern in patterns for path in folder.glob(pattern) if path.is_file()}
    files = {file for file in files if folder.resolve() in file.resolve().parents}  # not --data
    if sum(file.stat().st_size for file in files) > KEPT_FILES:
        return None
    return {str(f.relative_to(folder)): base64.b64encode(f.read_bytes()).decode() for f in files}


def make_folders(root: Path) -> None:
    for name in ("work", "home", "tmp"):
        (root / name).mkdir(exist_ok=True)


def variables(job: dict[str, Any], root: Path) -> dict[str, str]:
    own = {"HOME": "home", "TMPDIR": "tmp", "TORCHINDUCTOR_CACHE_DIR": "tmp/inductor"}
    return {**os.environ, **job["env"], **{name: str(root / path) for name, path in own.items()}}


def write_script(job: dict[str, Any], folder: Path) -> Path:
    """The job's own text of the script, with the files that lie beside the original."""
    original = Path(job["script"])
    folder.mkdir()
    for name in job["beside"]:
        file, copy = original.parent / name, folder / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        if file.stat().st_size > LARGEST_COPY:
            copy.symlink_to(file)
        else:
            shutil.copy(file, copy)
    (folder / original.name).write_text(job["source"], encoding="utf-8")
    return folder / original.name


def restrict(job: dict[str, Any], root: Path) -> None:
    """Called in the script's process, before it starts."""
    if job["contained"]:
        return
    if job["confinement"]:
        confine.METHODS[job["confinement"]](root)
    else:
        confine.protect([path for path in job["data"].values() if Path(path) not in root.parents])


def new_python(command: list[str], job: dict[str, Any], root: Path) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, *command],
        cwd=root / "work",
        env=variables(job, root),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: restrict(job, root),
    )


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run(
    job: dict[str, Any], root: Path, start: Callable[..., subprocess.Popen[bytes]]
) -> dict[str, object]:
    work, home, report = (root / name for name in ("work", "home", "report"))
    for name, path in job["data"].items():
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).symlink_to(path)
    if job["watcher"]:
        report.with_suffix(".watcher").write_text(json.dumps(job["watcher"]))
    script = job["script"] if job["source"] is None else write_script(job, root / "script")
    launcher = Path(__file__).with_name("command.py" if job["command"] else "launch.py")
    command = [str(launcher), str(script), str(report), *job["command"], *job["arguments"]]

    kills, started, cpu_before = memory_kills(job["contained"]), time.monotonic(), cpu_seconds()
    child = start(command, job, root)
    outputs = {pipe.fileno(): Output() for pipe in (child.stdout, child.stderr) if pipe}
    try:
        ending = watch(child, outputs, job, root / "report.ended")
    finally:
        seconds = time.monotonic() - started
        kill_descendants(child)
    for stream, output in outputs.items():
        os.set_blocking(stream, False)
        with suppress(BlockingIOError):
            output.add(os.read(stream, 1 << 20))

    if not ending and child.returncode and memory_kills(job["contained"]) != kills:
        if job["contained"]:
            ending = "out_of_memory"
        elif child.returncode == -signal.SIGKILL:
            ending = "killed_for_memory"
    stdout, stderr = (output.text() for output in outputs.values())
    return {
        "stopped": ending or ("" if report.exists() else "not_launched"),
        "status": child.returncode,
        "script": str(script),
        "events": read(str(report)),
        "stdout": stdout,
        "stderr": stderr,
        "seconds": round(seconds, 2),
        "measurements": {"cpu_seconds": cpu_seconds() - cpu_before},
        "left_out": read(str(home / job["stub_trace"])) if job["stub_trace"] else "",
        "files": files_to_keep(work, job["keep"]),
    }


def prepare() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    if sys.platform == "linux":  # children that detach become ours, not init's
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def main() -> None:
    job = json.loads(read(sys.argv[1]) if sys.argv[1:] else sys.stdin.buffer.readline())
    prepare()
    root = Path(tempfile.mkdtemp(prefix="torch-repro-"))
    try:
        make_folders(root)
        result = run(job, root, new_python)
    finally:
        shutil.rmtree(root, ignore_errors=True)
    print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
