"""The command in a process that is forked with its imports done, which halves the suite's time."""

import atexit
import gc
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from places import ROOT

_COMMANDS = sorted(ROOT.glob("harness/torch_repro/*/command.py"))
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        *(f"torch_repro.{file.parent.name}.command" for file in _COMMANDS),
        "torch_repro._bisect.bisect",
        "torch_repro._table.matrix",
        "torch_repro._reduce.reduce",
        "torch_repro._upgrade.upgrade",
        "torch_repro._run.run",
        "mpmath",
        "pydantic.main",
        "pydantic.type_adapter",
        "pypi_simple",
    ]
)


def _become_the_command(arguments, env, folder, outputs):
    from torch_repro._cli.main import main

    gc.freeze()  # a collection would copy every page that the fork shares
    os.environ.clear()
    os.environ.update(env)
    os.chdir(folder)
    for number in (1, 2):
        os.dup2(os.open(f"{outputs}/{number}", os.O_WRONLY | os.O_CREAT), number)
    sys.argv = ["torch-repro", *arguments]
    try:
        main()
    finally:
        atexit._run_exitfuncs()


def run_forked(arguments):
    with tempfile.TemporaryDirectory() as outputs:
        given = (list(map(str, arguments)), dict(os.environ), os.getcwd(), outputs)
        process = _context.Process(target=_become_the_command, args=given)
        process.start()
        process.join()
        printed = (Path(outputs, number).read_text() for number in "12")
        return subprocess.CompletedProcess(arguments, process.exitcode, *printed)
