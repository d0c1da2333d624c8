"""An interpreter that the user already has, used as it is."""

import os
import shutil
import subprocess
from pathlib import Path

from harness.backends.local import inherit, local_transport
from harness.backends.supervisor import Supervised, tuning_variables
from harness.core.errors import InputError
from harness.core.repro import OLDEST_PYTHON

_ASK = f"""
import site, sys
assert sys.version_info >= (3, {OLDEST_PYTHON})
print(sys.executable + chr(0) + site.getuserbase())
"""
_ITS_OWN = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "PYTHONNOUSERSITE", "GLIBC_TUNABLES")


def existing_environment(python: str, on_gpu: bool) -> Supervised:
    """Find the real interpreter behind a path, a command or a shim, and prove its torch."""
    command = shutil.which(python) or shutil.which(os.path.join(python, "bin", "python"))
    try:
        said = subprocess.check_output(
            [command or python, "-c", _ASK],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=60,
        )
        executable, user_base = os.fsdecode(said).splitlines()[-1].split("\0")
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):
        raise InputError(
            f"--python {python} is not a Python interpreter of version 3.{OLDEST_PYTHON} or newer.",
            "Give a path like .venv/bin/python.",
        ) from None
    # The run has another home and working folder, and must still find the same packages.
    variables = tuning_variables() | inherit(*_ITS_OWN) | {"PYTHONUSERBASE": user_base}
    if search_path := os.environ.get("PYTHONPATH"):
        folders = map(os.path.abspath, search_path.split(os.pathsep))
        variables["PYTHONPATH"] = os.pathsep.join(folders)
    return Supervised(local_transport(Path(executable), on_gpu), ["torch"], variables).prove(on_gpu)
