"""Tiny real shared libraries, for the platform that stubs are written for."""

import platform
import shutil
import subprocess
import sys

import pytest

needs_compiler = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64") or not shutil.which("g++"),
    reason="needs g++ on x86-64 Linux",
)


def build_library(path, source, links=()):
    """Compile C++ source. `links` are libraries beside it."""
    name = path.name
    command = ["g++", "-shared", "-fPIC", "-o", name, f"-Wl,-soname,{name},-rpath,$ORIGIN"]
    command += ["-Wl,--default-symver"] * name.startswith("libcu")  # as NVIDIA's are
    command += ["-Wl,--no-as-needed", *links, "-xc++", "-"]
    subprocess.run(command, input=source, text=True, cwd=path.parent, check=True)
    return path.read_bytes()
