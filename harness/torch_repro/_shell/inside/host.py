"""Run a command confined as a script is, and pass its streams to and from the tool.

Usage: python host.py FOLDER_OF_THE_SUPERVISOR

Messages are lines of JSON, with bytes in base64. The first is the job, and relay.py has the rest.
The command gets a terminal or pipes of its own, so it holds nothing of the user's. When the input
closes, the tool has gone, and the command is ended.
"""

from __future__ import annotations

import fcntl
import json
import os
import select
import shutil
import signal
import struct
import sys
import termios
import time
from base64 import b64decode, b64encode
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

sys.path += [os.path.dirname(__file__), sys.argv[1]]  # -I leaves them out
workspace = import_module("workspace")
supervisor, scratch, processes = (
    import_module(f"supervisor.{name}") for name in ("run", "scratch", "processes")
)
CHECK_SECONDS = 0.5
CHUNK = 1 << 16
NONE = -1  # no descriptor has this number


def tell(**message: object) -> None:
    sys.stdout.write(json.dumps(message) + "\n")
    sys.stdout.flush()


class Streams:
    """`theirs` are the command's three standard streams, and the rest are our ends of them."""

    def __init__(self, on_terminal: list[int]) -> None:
        self.terminal, device = os.openpty() if on_terminal else (NONE, NONE)
        self.theirs: list[int] = []
        ours = []
        for standard in range(3):
            if standard in on_terminal:
                own, other = self.terminal, device
            else:
                own, other = os.pipe()[:: 1 if standard else -1]
            os.set_blocking(own, False)
            ours.append(own)
            self.theirs.append(other)
        self.input = ours[0]
        self.outputs = {ours[2]: 2, ours[1]: 1}
        self.unwritten = b""

    def obey(self, message: dict[str, Any], group: int) -> None:
        if message.get("size"):
            fcntl.ioctl(self.terminal, termios.TIOCSWINSZ, struct.pack("2H4x", *message["size"]))
        if "signal" in message:
            with suppress(OSError):
                os.killpg(group, getattr(signal, message["signal"]))
        for own, standard in list(self.outputs.items()):
            if standard == message.get("close") and own != self.terminal:
                self.close_output(own)
        if message.get("input"):
            self.unwritten += b64decode(message["input"])
        elif "input" in message:
            os.close(self.input)

    def write_input(self) -> None:
        """Ask for more only when all has been taken, so that a signal never waits behind input."""
        try:
            self.unwritten = self.unwritten[os.write(self.input, self.unwritten) :]
        except BlockingIOError:
            return
        except OSError:  # it reads no more
            self.unwritten = b""
            return
        if not self.unwritten:
            tell(wants_input=True)

    def pass_on(self, own: int) -> bool:
        """Return whether there was output."""
        try:
            data = os.read(own, CHUNK)
        except BlockingIOError:
            return False
        except OSError:  # a terminal ends so
            data = b""
        if data:
            tell(stream=self.outputs[own], data=b64encode(data).decode())
        else:
            self.close_output(own)
        return bool(data)

    def close_output(self, own: int) -> None:
        del self.outputs[own]
        if own != self.terminal:
            os.close(own)


class Misses:
    """Tell the tool at once what the command asked of a thin build in vain."""

    def __init__(self, job: dict[str, Any], root: Path, sandbox: Any) -> None:
        self._root, self._trace, self._left_out = root, job["stub_trace"], sandbox.left_out
        self._left_out.minds_stubs = False  # gdb looks at every library; a call is still trapped
        self._told = {""}

    def tell_new(self) -> None:
        traced = scratch.read(self._root, f"home/{self._trace}") if self._trace else ""
        missed, self._left_out.missed = self._left_out.missed, ""
        for name in [missed, *traced.splitlines()]:
            if name not in self._told:
                self._told.add(name)
                tell(missed=name)


def watch(child: Any, sandbox: Any, streams: Streams, misses: Misses, memory: int) -> bool:
    """Serve the command until it ends. Return False if it passes the memory limit first."""
    listeners = [] if sandbox.listener is None else [sandbox.listener]
    unread, next_check = b"", 0.0
    while not child.has_ended():
        waiting = [streams.input] if streams.unwritten else []
        seconds = supervisor.POLL_SECONDS if streams.outputs else 0.01
        readable, writable, _ = select.select(
            [0, *streams.outputs, *listeners], waiting, [], seconds
        )
        if writable:
            streams.write_input()
        for stream in readable:
            if stream in streams.outputs:
                streams.pass_on(stream)
            elif stream in listeners:
                sandbox.serve(supervisor.POLL_SECONDS)
            elif stream == 0:
                *lines, unread = (unread + (os.read(0, CHUNK) or sys.exit(1))).split(b"\n")
                for line in lines:
                    streams.obey(json.loads(line), child.pid)
        misses.tell_new()
        if time.monotonic() > next_check:
            next_check = time.monotonic() + CHECK_SECONDS
            if processes.exceeds(memory):
                return False
    return True


def become(command: list[str], variables: dict[str, str]) -> NoReturn:
    if os.isatty(0):
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    for inherited in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT):
        signal.signal(inherited, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, variables)
    except OSError as error:
        is_absent = isinstance(error, FileNotFoundError)
        reason = "command not found" if is_absent else error.strerror
        print(f"{command[0]}: {reason}", file=sys.stderr, flush=True)
        os._exit(127 if is_absent else 126)


def lay_out(job: dict[str, Any], root: Path) -> dict[str, str]:
    """Fill the scratch folder, and return the command's variables."""
    shell, work, layer = job["shell"], root / "work", root / "venv"
    scratch.link_data(job["data"], work)
    if job["command"]:
        workspace.copy_into(Path(job["script"], "source"), work)
    elif job["source"] is not None:
        scratch.write_script(job, work)
    if shell["linked"]:
        workspace.link_entries(shell["linked"], work)
    workspace.make_layer(layer, job)
    workspace.write_prompt(root / "home", shell["label"])
    variables: dict[str, str] = scratch.variables(job, root)
    folders = variables["PATH"].split(os.pathsep)
    others = [folder for folder in folders if folder != os.path.dirname(sys.executable)]
    own = {"PATH": os.pathsep.join([str(layer / "bin"), *others]), "VIRTUAL_ENV": str(layer)}
    return {**variables, **own}


def host(job: dict[str, Any], root: Path) -> None:
    shell, variables = job["shell"], lay_out(job, root)
    streams = Streams(shell["on_terminal"])
    streams.obey({"size": shell["size"]}, 0)
    job["writable"].append(str(scratch.short_name(root)))
    if shell["on_terminal"]:
        job["writable"].append(os.ttyname(streams.theirs[0]))
    job["environment_copy"] = None if job["wall"] else variables["VIRTUAL_ENV"]
    given = set(os.listdir(root / "work"))
    sandbox = supervisor.Sandbox(job, str(root), "", processes.descendants)
    variables = sandbox.variables(variables)
    command = shell["words"] or [shutil.which("bash", path=variables["PATH"]) or "sh"]
    folder, misses = shell["start_in"] or str(root / "work"), Misses(job, root, sandbox)
    child = processes.Child(sandbox, folder, lambda _: become(command, variables), streams.theirs)
    try:
        tell(wants_input=True)
        has_room = watch(child, sandbox, streams, misses, job["memory"])
    finally:
        processes.kill_descendants(child)
        refusals = sandbox.close()["refusals"]
    for own in list(streams.outputs):
        while streams.pass_on(own):
            pass
    misses.tell_new()
    new = [file.name for file in (root / "work").glob("[!._]*") if file.name not in given]
    made = sorted(name.encode(errors="replace").decode() for name in new)
    tell(status=child.status, has_room=has_room, refusals=refusals, made=made)


def main() -> None:
    with open(0, "rb", buffering=0, closefd=False) as unbuffered:  # other messages may follow
        job = json.loads(unbuffered.readline())
    supervisor.prepare()
    root = scratch.create()
    try:
        host(job, root)
    except OSError as error:
        tell(error=str(error))
    finally:
        scratch.remove(root)


if __name__ == "__main__":
    main()
