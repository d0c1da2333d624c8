"""A pytest plugin that writes a line of JSON as each test starts, and another as it ends."""

from __future__ import annotations

import json
import os
import traceback
from collections.abc import Generator
from typing import Any

import pytest

MESSAGE_LIMIT = 4000
REPORT = os.environ["TORCH_REPRO_TESTS"]
NESTED = "PYTEST_CURRENT_TEST" in os.environ  # a test has started a pytest of its own
failed: set[str] = set()


def write(test: str, ending: str, **more: object) -> None:
    if not NESTED and test not in failed:
        with open(REPORT, "ab", buffering=0) as stream:  # xdist's workers share the file
            stream.write(json.dumps({"id": test, "ending": ending, **more}).encode() + b"\n")


def described(error: BaseException) -> tuple[str, str]:
    message = str(error).encode(errors="backslashreplace").decode()
    if len(message) > MESSAGE_LIMIT:
        message = f"{message[: MESSAGE_LIMIT // 2]}\n[…]\n{message[-MESSAGE_LIMIT // 2 :]}"
    return type(error).__qualname__, message


def pytest_collectreport(report: Any) -> None:
    if not report.passed:
        lines = [line[1:].strip() for line in report.longreprtext.splitlines() if line[:2] == "E "]
        cause = "\n".join(lines[-3:])
        write(report.nodeid or "(all)", "uncollected" if report.failed else "skipped", cause=cause)


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: Any, call: Any) -> Generator[None, Any, None]:
    report = (yield).get_result()
    if report.skipped:
        reason = getattr(report, "wasxfail", None) or (call.excinfo and call.excinfo.value)
        write(item.nodeid, "skipped", message=str(reason or ""))
    elif report.failed:
        error = call.excinfo.value if call.excinfo else AssertionError(report.longreprtext)
        files = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]
        name, message = described(error)
        cause = ": ".join(described(error.__cause__)) if error.__cause__ else ""
        own = bool(files) and "site-packages" not in files[-1]
        write(item.nodeid, "raised", name=name, message=message, cause=cause, in_script=own)
        failed.add(item.nodeid)
    elif call.when == "call":
        write(item.nodeid, "passed")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: Any) -> None:
    write(item.nodeid, "started")


open(REPORT, "ab").close()  # its being there says that pytest ran
