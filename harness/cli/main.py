"""The entry point, and the one place where errors become messages and exit codes."""

import signal
import sys
import traceback
from typing import NoReturn

from harness.cli.commands import app
from harness.cli.terminal import print_json, say
from harness.core.errors import ReproError, explaining_disk_errors


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with explaining_disk_errors():
            app(prog_name="torch-repro")
    except ReproError as error:
        _fail(error)
    except Exception as error:
        # Left to Python, this would exit with 1, which means "the script passed".
        traceback.print_exc()
        _fail(ReproError(f"torch-repro itself failed: {type(error).__name__}.", "Report this."))


def _fail(error: ReproError) -> NoReturn:
    say(f"error: {error}\n{error.next_step}".strip())
    if "--json" in sys.argv:
        print_json({"error": str(error), "next_step": error.next_step})
    sys.exit(error.exit_code)
