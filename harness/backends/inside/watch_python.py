"""The sitecustomize of every Python that a project's command starts.

It writes down the exception that ends one, and stops any other Python from importing its own torch.
"""

from __future__ import annotations

import json
import os
import sys
from typing import Any

REPORT = os.environ["TORCH_REPRO_REPORT"]
OURS = os.path.realpath(sys.prefix) == os.environ["TORCH_REPRO_PREFIX"]
RUN_FOLDER = os.path.dirname(REPORT) + os.sep
usual_hook = sys.excepthook


def write(event: dict[str, object]) -> None:
    descriptor = os.open(f"{REPORT}.events", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(descriptor, json.dumps(event, ensure_ascii=False).encode(errors="replace") + b"\n")
    os.close(descriptor)


def note_exception(kind: Any, error: BaseException, trace: Any) -> None:
    def is_own(file: str) -> bool:
        return not file.startswith("<") and os.path.realpath(file).startswith(RUN_FOLDER)

    write(launch.describe(error.with_traceback(trace), is_own))
    usual_hook(kind, error, trace)


class NoOtherTorch:
    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name == "torch":
            write({"ending": "other_torch", "message": sys.executable})
            os._exit(125)


if OURS:
    launch = __import__("torch_repro_launch")
    sys.excepthook = note_exception
    if os.environ.get("KEEP_BYTECODE"):
        launch.keep_bytecode()
else:
    sys.meta_path.insert(0, NoOtherTorch)
