"""The entry point, and the one place where errors become messages and exit codes."""

import atexit
import gc
import signal
import sys
import traceback
from typing import NoReturn

from harness.cli.app import app
from harness.cli.terminal import print_json, safe, write
from harness.core.errors import ReproError, explaining_disk_errors


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    atexit.register(gc.freeze)  # the last look for garbage would take a seventh of a quick command
    try:
        with explaining_disk_errors():
            app(prog_name="torch-repro")
    except ReproError as error:
        _fail(str(error), error.next_step, error.exit_code)
    except Exception as error:
        # Left to Python, this would exit with 1, which means "the script passed".
        traceback.print_exc()
        _fail(f"torch-repro itself failed: {type(error).__name__}.", "Please report this.", 3)


def _fail(cause: str, next_step: str, code: int) -> NoReturn:
    write(sys.stderr, safe(f"error: {cause}\n{next_step}".strip()) + "\n")
    if "--json" in sys.argv:
        print_json({"error": cause, "next_step": next_step})
    sys.exit(code)
