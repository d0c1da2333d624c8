"""This is the sitecustomize of every Python that a project's command starts.

It writes down the exception that ends one, and starts the job's watcher. Any other Python is
stopped from importing its own torch.
"""

from __future__ import annotations

import atexit
import os
import sys
from typing import Any

launch: Any = __import__("torch_repro_launch")
REPORT = os.environ["TORCH_REPRO_REPORT"]
OURS = os.path.realpath(sys.prefix) == os.environ["TORCH_REPRO_PREFIX"]
is_own = launch.own_files(REPORT)
usual_hook = sys.excepthook


def note_exception(kind: Any, error: BaseException, trace: Any) -> None:
    event = launch.errors.describe(error.with_traceback(trace), is_own)
    event["statuses"] = launch.errors.rank_statuses(error)
    launch.write_event(launch.open_report(REPORT), event)
    usual_hook(kind, error, trace)


def fail_on_late_gpu_error() -> None:
    try:
        launch.wait_for_gpu()
    except Exception as error:
        if not hasattr(sys, "last_value"):  # or else an earlier exception has been written down
            note_exception(type(error), error, error.__traceback__)
        sys.stdout.flush()
        os._exit(1)  # an exit handler has no other way to change the status


class NoOtherTorch:
    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name == "torch":
            event = {"ending": "other_torch", "message": sys.executable}
            launch.write_event(launch.open_report(REPORT), event)
            os._exit(125)


if OURS:
    sys.excepthook = note_exception
    atexit.register(fail_on_late_gpu_error)
    launch.prepare_python()
    launch.load("torch_repro_crashes.py").start(REPORT, launch.errors.rank_to_name())
    launch.watch = launch.watch_of(os.path.join(os.path.dirname(REPORT), "work", ""), REPORT)
    launch.watch_tests(is_own, REPORT, with_pytest=False, watch=launch.watch)
    if launch.watch:
        launch.watch.last_until_exit()
else:
    sys.meta_path.insert(0, NoOtherTorch)
