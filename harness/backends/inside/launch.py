"""Run a script as `python script.py` would, and write down the exception that ends it.

Usage: python launch.py SCRIPT REPORT
"""

from __future__ import annotations

import builtins
import json
import os
import sys
import traceback
import types
from importlib.machinery import SourceFileLoader

MESSAGE_LIMIT = 50_000


def describe(error: BaseException, script: str) -> dict[str, object]:
    kind = type(error)
    module = "" if kind.__module__ in ("builtins", "__main__") else f"{kind.__module__}."
    try:
        message = str(error)
    except Exception:
        message = "<the message cannot be printed>"
    if len(message) > MESSAGE_LIMIT:
        message = f"{message[: MESSAGE_LIMIT // 2]}\n[…]\n{message[-MESSAGE_LIMIT // 2 :]}"
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if line and frame.f_code.co_filename == script]
    return {
        "name": module + kind.__qualname__,
        "message": message.encode(errors="backslashreplace").decode(),
        "lines": list(dict.fromkeys(lines)),
    }


def main(script: str, report: str) -> None:
    module = types.ModuleType("__main__")
    loader = SourceFileLoader("__main__", script)
    vars(module).update(__file__=script, __cached__=None, __loader__=loader, __builtins__=builtins)
    sys.modules["__main__"] = module
    sys.argv = [script]
    sys.path[0] = os.path.dirname(script)
    process = os.getpid()
    # Opened now, since the script may use up its descriptors or lose the right to make files.
    stream = os.open(report, os.O_WRONLY | os.O_CREAT)
    try:
        exec(compile(loader.get_data(script), script, "exec", dont_inherit=True), vars(module))
    except BaseException as error:
        exiting = isinstance(error, SystemExit)
        if os.getpid() == process and not (isinstance(error, SystemExit) and not error.code):
            os.write(stream, json.dumps(describe(error, script)).encode())
        if exiting:
            raise
        own_frame = error.__traceback__
        error.__traceback__ = own_frame.tb_next if own_frame else None
        sys.excepthook(type(error), error, error.__traceback__)
        sys.exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
