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
from contextlib import suppress
from pathlib import Path
from typing import Any

KEPT_OUTPUT = 65536  # bytes at each end of each stream
KEPT_FILES = 64_000_000  # bytes in all
POLL_SECONDS = 0.05
EXIT_SECONDS = 10
PR_SET_CHILD_SUBREAPER = 36
STDIN = 0
NEW_MOUNTS, NEW_USERS = 0x20000, 0x10000000
READ_ONLY, REMOUNT, BIND, RECURSIVE, PRIVATE = 1, 32, 4096, 16384, 1 << 18
LOCKED_FLAGS = 2 | 4 | 8  # nosuid, nodev and noexec must be repeated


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
        readable, _, _ = select.select(streams, [], [], POLL_SECONDS)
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
            next_check = now + POLL_SECONDS
            if exceeds(job["memory"]):
                return "out_of_memory"
            if not ended.exists():
                script_last_seen = now
            if now > script_last_seen + min(EXIT_SECONDS, job["seconds"] / 2):
                return "hung_on_exit"
    return ""


def own_mounts(libc: ctypes.CDLL) -> bool:
    user, group = os.geteuid(), os.getegid()
    if libc.unshare(NEW_MOUNTS):
        if libc.unshare(NEW_MOUNTS | NEW_USERS):
            return False
        try:
            Path("/proc/self/setgroups").write_text("deny")
            Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
            Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
        except OSError:
            return False
    return not libc.mount(None, b"/", None, RECURSIVE | PRIVATE, None)


def protect(paths: list[str]) -> None:
    """Make paths read-only for this process and its children, on a Linux that allows it."""
    if not paths or sys.platform != "linux":
        return
    libc = ctypes.CDLL(None)
    child = os.fork()  # a namespace that is only half granted cannot be left again
    if not child:
        os._exit(0 if own_mounts(libc) else 1)
    if os.waitpid(child, 0)[1] == 0 and own_mounts(libc):
        for path in map(os.fsencode, paths):
            flags = REMOUNT | BIND | READ_ONLY | (os.statvfs(path).f_flag & LOCKED_FLAGS)
            if not libc.mount(path, path, None, BIND | RECURSIVE, None):
                libc.mount(None, path, None, flags, None)


def files_to_keep(folder: Path, patterns: list[str]) -> dict[str, str] | None:
    """By name, in base64. None if they are too large."""
    files = {path for pattern in patterns for path in folder.glob(pattern) if path.is_file()}
    files = {file for file in files if folder.resolve() in file.resolve().parents}  # not --data
    if sum(file.stat().st_size for file in files) > KEPT_FILES:
        return None
    return {str(f.relative_to(folder)): base64.b64encode(f.read_bytes()).decode() for f in files}


def run(job: dict[str, Any], root: Path) -> dict[str, object]:
    work, home, temp, report = (root / name for name in ("work", "home", "tmp", "report"))
    for folder in (work, home, temp):
        folder.mkdir()

    for name, path in job["data"].items():
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).symlink_to(path)
    if not job["contained"]:
        protect([path for path in job["data"].values() if Path(path) not in root.parents])
    if job["watcher"]:
        report.with_suffix(".watcher").write_text(json.dumps(job["watcher"]))
    launcher = Path(__file__).with_name("command.py" if job["command"] else "launch.py")
    own = {"HOME": home, "TMPDIR": temp, "TORCHINDUCTOR_CACHE_DIR": temp / "inductor"}

    kills, started = memory_kills(job["contained"]), time.monotonic()
    child = subprocess.Popen(
        [
            sys.executable,
            str(launcher),
            job["script"],
            str(report),
            *job["command"],
            *job["arguments"],
        ],
        cwd=work,
        env={**os.environ, **job["env"], **{name: str(path) for name, path in own.items()}},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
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
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    stdout, stderr = (output.text() for output in outputs.values())
    return {
        "stopped": ending or ("" if report.exists() else "not_launched"),
        "status": child.returncode,
        "events": read(str(report)),
        "stdout": stdout,
        "stderr": stderr,
        "seconds": round(seconds, 2),
        "measurements": {"cpu_seconds": usage.ru_utime + usage.ru_stime},
        "left_out": read(str(home / job["stub_trace"])) if job["stub_trace"] else "",
        "files": files_to_keep(work, job["keep"]),
    }


def main() -> None:
    job = json.loads(read(sys.argv[1]) if sys.argv[1:] else sys.stdin.buffer.readline())
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    if sys.platform == "linux":  # children that detach become ours, not init's
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    root = tempfile.mkdtemp(prefix="torch-repro-")
    try:
        result = run(job, Path(root))
    finally:
        shutil.rmtree(root, ignore_errors=True)
    print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
