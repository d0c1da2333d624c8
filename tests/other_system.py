"""Run torch-repro where the kernel refuses some calls, as other systems do, or as another user.

Usage: python other_system.py FEATURE,... ARGUMENT...
"""

import ctypes
import os
import shutil
import site
import struct
import sys

from places import ROOT

from torch_repro._runner.inside.supervisor.sandbox import linux, seccomp

CALLS = {
    "no-namespaces": linux.number_here(272, 97),
    "no-landlock": 444,
    "no-seccomp": linux.number_here(317, 277),
}
NOBODY = 65534
ONLY_FOR_ROOT = 77
SOURCE = str(ROOT / "harness")


def refuse(numbers):
    steps = [seccomp.instruction(seccomp.LOAD, seccomp.NUMBER)]
    for number in numbers:
        absent = seccomp.instruction(seccomp.RETURN, seccomp.ABSENT)
        steps += seccomp.when(seccomp.IF_EQUAL, number, absent)
    steps.append(seccomp.instruction(seccomp.RETURN, seccomp.ALLOW))
    code = ctypes.create_string_buffer(b"".join(steps))
    linux.forbid_new_privileges()
    header = struct.pack("HP", len(steps), ctypes.addressof(code))
    linux.system_call(CALLS["no-seccomp"], seccomp.SET_FILTER, 0, header)


def python_for_anyone():
    """Root's own Python may lie in its home folder. The system's can use the same packages."""
    if os.access(sys.executable, os.X_OK):
        return sys.executable
    os.environ["PYTHONPATH"] = os.pathsep.join([SOURCE, *site.getsitepackages()])
    return shutil.which(f"python3.{sys.version_info.minor}", path=os.defpath)


if __name__ == "__main__":
    features = sys.argv[1].split(",")
    if "ordinary" in features and os.geteuid() == 0:
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)
    python = python_for_anyone()
    if not python or not os.access(__file__, os.R_OK):
        sys.exit(ONLY_FOR_ROOT)
    refuse([CALLS[feature] for feature in features if feature in CALLS])
    os.execv(python, [python, "-m", "torch_repro", *sys.argv[2:]])
