"""Running an installer to its end, or until its work is cancelled."""

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.core.work import on_cancel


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
    ) as process:
        try:
            with on_cancel(process.kill):
                stdout, stderr = process.communicate(stdin)
        finally:
            process.kill()
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)
