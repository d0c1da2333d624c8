"""Run git so that it asks nothing, gives up on a silent server, and can be stopped."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

from torch_repro._common.errors import ReproError
from torch_repro._common.threads import check_cancelled

_POLL_SECONDS = 0.1
_NEVER_ASK = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
}
_PLAIN = {"LC_ALL": "C", "GIT_LITERAL_PATHSPECS": "1", "GIT_NO_LAZY_FETCH": "1"}
# A hook, or `git bisect run`, sets these for the user's own repository.
_OF_ANOTHER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")


class HistoryError(ReproError):
    """The history cannot be had or read. The rest of an answer still stands."""


class GitError(HistoryError):
    """Git failed. The message is git's own, and may hold a URL."""


def run_git(
    folder: Path,
    arguments: Sequence[str],
    lines: Sequence[str] = (),
    variables: Mapping[str, str] = {},
    watch: Callable[[], int] = int,
    patience: float = float("inf"),
) -> subprocess.CompletedProcess[bytes]:
    """Run git in a folder, with `lines` as its input, and raise GitError if it fails.

    `watch` is called now and then, and returns the bytes received so far. Git is stopped if that
    raises an error, or if git neither receives nor prints anything for `patience` seconds.
    """
    inherited = {k: v for k, v in os.environ.items() if k not in _OF_ANOTHER_REPOSITORY}
    env = inherited | _NEVER_ASK | _PLAIN | dict(variables)
    with TemporaryFile() as stdin, TemporaryFile() as stdout, TemporaryFile() as stderr:
        stdin.write(os.fsencode("".join(f"{line}\n" for line in lines)))
        stdin.seek(0)
        command = ["git", "-C", str(folder), *arguments]
        try:  # in its own session, ssh has no terminal to ask on
            process = subprocess.Popen(
                command, stdin=stdin, stdout=stdout, stderr=stderr, env=env, start_new_session=True
            )
        except FileNotFoundError:
            raise HistoryError("git is not installed.", "Install it.") from None
        _wait(process, lambda: watch() + os.fstat(stderr.fileno()).st_size, patience)
        stdout.seek(0)
        stderr.seek(0)
        done = subprocess.CompletedProcess(command, process.wait(), stdout.read(), stderr.read())
    if done.returncode:
        raise GitError(_reason(done))
    return done


def _wait(process: subprocess.Popen[bytes], activity: Callable[[], int], patience: float) -> None:
    seen, since = 0, time.monotonic()
    try:
        while process.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_SECONDS)
            check_cancelled()
            if (now := activity()) != seen:
                seen, since = now, time.monotonic()
            elif time.monotonic() - since > patience:
                raise GitError(f"there was no answer for {patience:.0f} seconds.")
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)  # git's helpers do the downloading
            process.wait()


def _reason(done: subprocess.CompletedProcess[bytes]) -> str:
    """Pick the first of git's complaints, since the later ones follow from it."""
    lines = done.stderr.decode(errors="replace").strip().splitlines()
    complaints = [line for line in lines if line.startswith(("fatal:", "error:", "ssh:"))]
    line = next(iter(complaints or lines), f"git ended with status {done.returncode}")
    return f"{line.removeprefix('fatal:').removeprefix('error:').strip().rstrip('.')}."
