"""`python -m torch_repro`, as on one made-up machine, since stored keys depend on the machine."""

import builtins
import io
import os
import platform
import runpy

from packaging import tags

real_open, real_sysconf = io.open, os.sysconf


def open_file(file, *arguments, **options):
    if str(file) == "/proc/cpuinfo":
        return io.StringIO("model name\t: Golden CPU\n")
    return real_open(file, *arguments, **options)


def sysconf(name):
    return 2**24 if name == "SC_PHYS_PAGES" else real_sysconf(name)


builtins.open = io.open = open_file
os.sysconf = sysconf
platform.machine = lambda: "x86_64"
platform.libc_ver = lambda: ("glibc", "2.28")
tags.platform_tags = lambda: iter(["manylinux_2_28_x86_64", "linux_x86_64"])
runpy.run_module("torch_repro", run_name="__main__")
