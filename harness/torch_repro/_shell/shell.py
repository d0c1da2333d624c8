"""`shell`: run a prompt or any command in a release's environment, confined as a script is."""

import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

from torch_repro._answer.keywords import AnyPath, Keywords
from torch_repro._answer.wording import where
from torch_repro._common.errors import (
    InputError,
    ReproError,
    UnavailableError,
    explaining_disk_errors,
)
from torch_repro._common.progress import Progress
from torch_repro._common.text import escape_controls, format_size, join_names, shorten
from torch_repro._intake.opening import open_repro
from torch_repro._runner.base import Environment, Request
from torch_repro._runner.inside.supervisor.run import Output
from torch_repro._runner.runner import Runner
from torch_repro._runner.session import Session
from torch_repro._runner.touched import Refusal, remedy_for
from torch_repro._runner.walls import NO_WALL
from torch_repro._script.options import Options
from torch_repro._script.repro import Repro
from torch_repro._shell import relay
from torch_repro._shell.answer import ShellResult
from torch_repro._shell.opening import checked, runner_for, with_something_to_open
from torch_repro._shell.thin import ThinWarnings

_HOST = Path(__file__).parent / "inside" / "host.py"
_FOR_A_TERMINAL = ("TERM", "COLORTERM", "NO_COLOR")
_LONGEST_LIST = 200
_KERNEL_FOLDERS = (Path("/dev"), Path("/proc"), Path("/sys"))


def shell(
    path: AnyPath | None, torch: str, *, capture: bool = True, **options: Unpack[Keywords]
) -> ShellResult:
    """Run `command` on one release, with the packages of a script, a project's folder, or None.

    Without `capture` it has this process's streams, and with no command it is a prompt.
    """
    given, progress = checked(path, torch, options), Progress()
    command = [os.fspath(word) for word in options.get("command", ())]
    if capture and not command:
        raise InputError("shell has no command.", "Give one, or capture=False for a prompt.")
    with (
        explaining_disk_errors(),
        with_something_to_open(given, command) as complete,
        open_repro(complete, progress) as intake,
        open_shell(intake.repro, complete, progress, *given.arguments) as opened,
    ):
        return opened.run(command, capture=capture, reads_input=not capture)


@contextmanager
def open_shell(
    repro: Repro, options: Options, progress: Progress, script: str | None = None
) -> Iterator["Shell"]:
    """`script` is as the user named it. It gets the build that a stored run of it needed."""
    with Session(options, progress, repro.about.devices) as session:
        runner = runner_for(session, repro)
        # The environment stays open after the task, so the two cannot share a `with`.
        with ExitStack() as stack:
            try:
                with progress.task(f"torch {runner.release}"):
                    like = next(iter(session.stored(repro, runner.spec)), None)
                    environment = stack.enter_context(session.environment(runner.spec, like))
                    setup = environment.smoke_test()
            except UnavailableError as error:
                cause = f"torch {runner.release} cannot run here: {error}"
                raise ReproError(cause, error.next_step) from None
            if not environment.wall:
                session.allow_unconfined(repro)
            yield Shell(runner, environment, setup, script)


@dataclass(frozen=True)
class Shell:
    runner: Runner
    environment: Environment
    setup: dict[str, str]
    given_script: str | None

    def introduction(self, is_prompt: bool) -> Iterator[str]:
        """Say what differs from an ordinary install. A command is told only what could mislead."""
        spec, session = self.environment.spec, self.runner.session
        if spec.emulated:
            yield "The GPU is emulated: no kernel runs, so the values on it mean nothing."
        if not is_prompt:
            return
        yield f"torch {self.setup['torch']} with Python {self.setup['python']}, {where(session)}."
        if spec.thin:
            yield "This is a thin build. You are told if something needs a part that it lacks."
        if self._script:
            yield f"The script is {shlex.quote(self._script)}."
        if not self.environment.wall:
            yield f"{NO_WALL}, so this is a copy of the environment."
        if self._writable_folder:
            yield "You can write in this folder. What pip installs is gone when you leave."
        else:
            yield "This is a scratch folder: new files, and what pip installs, go when you leave."

    def run(self, command: Sequence[str], capture: bool, reads_input: bool = True) -> ShellResult:
        session, repro = self.runner.session, self.runner.repro
        on_terminal = [] if capture else relay.streams_on_terminal()
        kept, notes = {1: Output(), 2: Output()}, list[str]()

        def tell(note: str) -> None:
            notes.append(note)
            if not capture:
                end = "\r\n" if 2 in on_terminal else "\n"
                print(f"{end}torch-repro: {escape_controls(note)}", end=end, file=sys.stderr)

        thin = ThinWarnings(self.environment.spec, tell)
        end = self._serve(
            self._request(command, on_terminal), thin, reads_input, kept if capture else None
        )
        if end.status is None:
            raise ReproError(f"The shell ended without a report: {end.error or 'it was killed'}")
        if not end.has_room:
            limit = format_size(session.limits.memory)
            tell(f"It was stopped at the memory limit of {limit}. Raise --memory.")
        for refusal in end.refusals:
            tell(repro.declared.redact(f"A shell {refusal}. {self._remedy(refusal)}"))
        if end.made:
            names = shorten(join_names(end.made), _LONGEST_LIST)
            tell(repro.declared.redact(f"Its scratch folder was deleted, with {names}."))
        return ShellResult(
            status=128 - end.status if end.status < 0 else end.status,
            stdout=repro.declared.redact(kept[1].text()),
            stderr=repro.declared.redact(kept[2].text()),
            notes=[*self.introduction(is_prompt=False), *notes],
            missed=thin.missed,
            torch=str(self.runner.release),
            build="thin" if self.environment.spec.thin else "whole",
            setup=self.setup,
            **session.usage,
        )

    def _serve(
        self,
        request: Request,
        thin: ThinWarnings,
        reads_input: bool,
        kept: dict[int, Output] | None,
    ) -> relay.Message:
        """Return the host's last message. The output goes into `kept`, or else to our streams."""
        with self.environment.attach(_HOST, request, self.runner.repro.given_files) as channel:
            channel.send(request)
            link = relay.Relay(channel, reads_input)
            has_terminal = bool(request["shell"]["on_terminal"])
            signals = (
                nullcontext() if kept else relay.in_the_commands_place(link.send, has_terminal)
            )
            with closing(link.messages()) as messages, signals:
                for message in messages:
                    if message.status is not None or message.error:
                        return message
                    if message.missed:
                        thin.note(message.missed)
                    if message.data and kept:
                        kept[message.stream].add(message.data)
                    elif message.data:
                        link.show(message)
                    thin.read(message.stream, message.data)
        return relay.Message()

    def _request(self, command: Sequence[str], on_terminal: list[int]) -> Request:
        """Ask for a run's limits, less the places in the cache that a run may write to."""
        repro, environment, folder = self.runner.repro, self.environment, self._writable_folder
        cache = self.runner.session.installer.cache.root.resolve()
        job = replace(self.runner.job(), writable=tuple(_around(cache, folder)) if folder else ())
        # An edited script keeps its wall even with --unconfined.
        request = replace(environment, models="").request(replace(job, is_edited=True))
        request["source"] = repro.source if self._script and not self._sees_files else None
        own = {name: os.environ[name] for name in _FOR_A_TERMINAL if name in os.environ}
        request["env"] = own | request["env"]
        request["env"].pop("TORCH_REPRO_CHECKS", None)
        is_in_own_folder = self._sees_files and not repro.command
        request["shell"] = {
            "words": list(repro.command if repro.command and command else map(self._word, command)),
            "on_terminal": on_terminal,
            "size": relay.terminal_size() if on_terminal else None,
            "label": f"torch {self.runner.release}{', thin' if environment.spec.thin else ''}",
            "cache": str(cache),
            "linked": os.getcwd() if is_in_own_folder and not folder else None,
            "start_in": str(folder) if folder and is_in_own_folder else None,
        }
        return request

    @property
    def _sees_files(self) -> bool:
        return not self.runner.repro.is_hidden_from_files and self.environment.wall != "container"

    @property
    def _writable_folder(self) -> Path | None:
        return Path.cwd() if self._sees_files and self.runner.repro.declared.unconfined else None

    @property
    def _script(self) -> str | None:
        """The script's path in the shell. Where the user's files are hidden, it is a copy."""
        path = self.runner.repro.path
        if not self.given_script or not self._sees_files:
            return self.given_script and path.name
        return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)

    def _word(self, word: str) -> str:
        """The script's name in a command leads to the script, wherever that lies in the shell."""
        if not (self.given_script and self._script) or self.given_script == "-":
            return word
        return self._script if os.path.abspath(word) == os.path.abspath(self.given_script) else word

    def _remedy(self, refusal: Refusal) -> str:
        in_container, target = self.environment.wall == "container", Path(refusal.target)
        if refusal.action in ("read", "connect"):
            return remedy_for(refusal, self.runner.repro, in_container)
        if refusal.action != "write":
            return "No flag allows that."
        is_cached = target.is_relative_to(self.runner.session.installer.cache.root.resolve())
        if self._sees_files and target.is_relative_to(Path.cwd()) and not is_cached:
            return "With --unconfined it may write in the current folder."
        return "Work on a copy, in the working folder."


def _around(cache: Path, folder: Path) -> Iterator[str]:
    """List all that lies in a folder, apart from the cache and the way to it."""
    if folder.is_relative_to(cache) or folder.is_symlink() or folder in _KERNEL_FOLDERS:
        return
    if not cache.is_relative_to(folder):
        yield str(folder)
        return
    for entry in folder.iterdir():
        yield from _around(cache, entry)
