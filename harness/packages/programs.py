"""Running an installer to its end, or until its work is cancelled."""

import ctypes
import errno
import logging
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.core.threads import on_cancel
from harness.packages.sources import redact

_LIBC = ctypes.CDLL(None) if sys.platform == "linux" else None
_PR_SET_PDEATHSIG = 1


def _die_with_parent() -> None:
    """After a kill -9, an installer must not write on into what the next command is making."""
    assert _LIBC
    _LIBC.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def run_program(
    command: Sequence[str | Path], stdin: str, env: Mapping[str, str], cwd: Path | None = None
) -> subprocess.CompletedProcess[str]:
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=env,
        cwd=cwd,
        text=True,
        errors="replace",
        preexec_fn=_die_with_parent if _LIBC else None,
    ) as process:
        try:
            with on_cancel(process.kill):
                stdout, stderr = process.communicate(stdin)
        finally:
            process.kill()
    if said := redact(stderr).strip():
        logging.getLogger("torch_repro").info(said)
    if process.returncode and os.strerror(errno.ENOSPC) in stderr:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)
