"""A pytest plugin that writes a line of JSON as each test is collected, starts and ends."""

from __future__ import annotations

import os
from collections.abc import Generator
from typing import Any

import pytest

launch = __import__("torch_repro_launch")
is_own = launch.own_files(os.environ["TORCH_REPRO_REPORT"])
WRAPPERS = ("CollectError", "ConftestImportFailure", "PluginImportFailure", "UsageError")
NESTED = "PYTEST_CURRENT_TEST" in os.environ  # a test has started a pytest of its own
FOLLOWED = os.environ.get("TORCH_REPRO_TEST", "")  # the id of a test, or of its file
RUNS_ALONE = "TORCH_REPRO_TEST_ALONE" in os.environ and not NESTED
REPORT = launch.open_report(os.environ["TORCH_REPRO_REPORT"])  # before a test can prevent that
launch.write_event(REPORT, {"ending": "pytest_started"})


def write(test: str, ending: str, more: dict[str, object] | None = None) -> None:
    if not NESTED:
        launch.write_event(REPORT, {"id": test or ".", "ending": ending, **(more or {})})


def unwrapped(error: BaseException) -> BaseException:
    """pytest wraps the errors of imports in its own, which say less."""
    while type(error).__name__ in WRAPPERS and error.__context__:
        error = error.__context__
    return error


def describe(error: BaseException) -> dict[str, object]:
    return dict(launch.errors.describe(unwrapped(error), is_own, launch.TEST_MESSAGE_LIMIT))


def write_failure(test: str, error: BaseException) -> None:
    """The watcher gets the followed test's exception, or else the first one, and so ends."""
    write(test, "raised", describe(error))
    watch = getattr(launch, "watch", None)
    if watch and not NESTED and (FOLLOWED in ("", test) or not test):
        watch.end(unwrapped(error))


def note_start_up_error(error: BaseException) -> None:
    """Wrong flags and pytest's own faults are no failures of the project."""
    if describe(error).get("places") or type(error).__name__ == "ConftestImportFailure":
        write_failure("", error)


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests() -> Generator[None, Any, None]:
    raised = (yield).excinfo
    if raised:
        note_start_up_error(raised[1])


def pytest_internalerror(excinfo: Any) -> None:
    note_start_up_error(excinfo.value)


def pytest_exception_interact(node: Any, call: Any) -> None:
    if isinstance(node, pytest.Collector):
        write_failure(node.nodeid, call.excinfo.value)


def pytest_sessionstart(session: Any) -> None:
    file = os.path.join(str(session.config.rootdir), FOLLOWED.partition("::")[0])
    if RUNS_ALONE and os.path.isfile(file):
        session.config.args[:] = [file]


def pytest_collection_modifyitems(items: list[Any]) -> None:
    if RUNS_ALONE and any(item.nodeid == FOLLOWED for item in items):
        items[:] = [item for item in items if item.nodeid == FOLLOWED]


def pytest_collectreport(report: Any) -> None:
    if report.skipped:
        write(report.nodeid, "skipped")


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
        write_failure(item.nodeid, error)
    elif call.when == "call":
        write(item.nodeid, "passed")
