"""The last step of action.yml: run the command that its inputs describe, and annotate."""

import os
import secrets
import shlex
import subprocess
import sys
import tempfile


def words_of(name: str) -> list[str]:
    try:
        return shlex.split(os.environ[name])
    except ValueError as error:
        sys.exit(f"::error::The input {name.lower()} cannot be split into words: {error}.")


def arguments(annotations: str) -> list[str]:
    check, script, command = os.environ["CHECK"], os.environ["SCRIPT"], words_of("COMMAND")
    if check not in ("upgrade", "support"):
        sys.exit("::error::The input check must be upgrade or support.")
    if script and (command or check == "support"):
        sys.exit("::error::The input script goes with upgrade, and without a command.")
    if check == "support" and not command:
        command = ["pytest"]
    subject = os.path.join(".", script) if script else f"--project={os.environ['PROJECT']}"
    bounds = [f"--{name.lower()}={os.environ[name]}" for name in ("FROM", "TO") if os.environ[name]]
    own = [check, subject, *bounds, "--markdown", f"--annotations={annotations}"]
    return [*own, *words_of("FLAGS"), *(["--", *command] if command else [])]


def main() -> int:
    with tempfile.NamedTemporaryFile("r", encoding="utf-8") as annotations:
        command = [sys.executable, "-I", "-m", "torch_repro", *arguments(annotations.name)]
        # Meanwhile GitHub takes nothing in the log for a command, whatever a run has printed.
        token = secrets.token_hex()
        print(f"::stop-commands::{token}", flush=True)
        status = subprocess.call(command, stderr=subprocess.STDOUT)
        print(f"\n::{token}::\n{annotations.read()}", end="")
    return status


if __name__ == "__main__":
    sys.exit(main())
