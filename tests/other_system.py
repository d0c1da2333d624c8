"""Run torch-repro where the kernel refuses some calls, as other systems do, or as another user.

Usage: python other_system.py FEATURE,... ARGUMENT...
"""

import ctypes
import os
import struct
import sys

from harness.backends.inside.supervisor.sandbox import linux, seccomp

CALLS = {
    "no-namespaces": linux.number_here(272, 97),
    "no-landlock": 444,
    "no-seccomp": linux.number_here(317, 277),
}
NOBODY = 65534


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


if __name__ == "__main__":
    features = sys.argv[1].split(",")
    if "ordinary" in features and os.geteuid() == 0:
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)
    refuse([CALLS[feature] for feature in features if feature in CALLS])
    os.execv(sys.executable, [sys.executable, "-m", "harness", *sys.argv[2:]])
