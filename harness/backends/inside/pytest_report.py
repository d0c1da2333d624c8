"""A pytest plugin that writes a line of JSON as each test is collected, starts and ends."""

from __future__ import annotations

import os
from collections.abc import Generator
from typing import Any

import pytest

launch = __import__("torch_repro_launch")
MESSAGE_LIMIT = 4000
NESTED = "PYTEST_CURRENT_TEST" in os.environ  # a test has started a pytest of its own
REPORT = launch.open_report(os.environ["TORCH_REPRO_REPORT"])  # before a test can prevent that
launch.write_event(REPORT, {"ending": "pytest_started"})


def write(test: str, ending: str, more: dict[str, object] | None = None) -> None:
    if not NESTED:
        launch.write_event(REPORT, {"id": test, "ending": ending, **(more or {})})


def pytest_collectreport(report: Any) -> None:
    if not report.passed:
        lines = [line[1:].strip() for line in report.longreprtext.splitlines() if line[:2] == "E "]
        ending = "uncollected" if report.failed else "skipped"
        write(report.nodeid or "(all)", ending, {"cause": "\n".join(lines[-3:])})


def pytest_collection_finish(session: Any) -> None:
    for item in session.items:
        write(item.nodeid, "collected")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: Any) -> None:
    write(item.nodeid, "started")


@pytest.hookimpl(trylast=True)
def pytest_runtest_call() -> None:
    launch.wait_for_gpu()


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: Any, call: Any) -> Generator[None, Any, None]:
    report = (yield).get_result()
    if report.skipped:
        reason = getattr(report, "wasxfail", None) or (call.excinfo and call.excinfo.value)
        write(item.nodeid, "skipped", {"message": str(reason or "")})
    elif report.failed:
        error = call.excinfo.value if call.excinfo else AssertionError(report.longreprtext)
        found = launch.describe(error, lambda file: "site-packages" not in file, MESSAGE_LIMIT)
        write(item.nodeid, "raised", found)
    elif call.when == "call":
        write(item.nodeid, "passed")
