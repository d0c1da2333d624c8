"""The entry point, where errors become messages and exit codes."""

import os
import signal
import sys


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # closed, as by >&-
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
    try:
        _run()
    except KeyboardInterrupt:
        sys.exit(130)


def _run() -> None:
    """The imports are here, so that Ctrl-C is quiet during them too."""
    import traceback

    from torch_repro._cli.terminal import fail
    from torch_repro._common.errors import (
        ReproError,
        explaining_disk_errors,
        require_supported_system,
    )

    try:
        require_supported_system()
        from torch_repro._cli.app import with_all_commands

        with explaining_disk_errors():
            with_all_commands()(prog_name="torch-repro")
    except ReproError as error:
        fail(str(error), error.next_step, error.exit_code)
    except ModuleNotFoundError as error:
        step = "Install torch-repro with pip. The portable copy is only for --python."
        fail(f"This command needs the package {error.name}, which is not installed.", step, 3)
    except Exception as error:
        # Left to Python, this would exit with 1, which means "the script passed".
        traceback.print_exc()
        fail(f"torch-repro itself failed: {type(error).__name__}.", "Report this.", 3)
