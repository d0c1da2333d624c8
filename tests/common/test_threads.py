"""Tasks that run in threads, and can be cancelled."""

import threading

import pytest

from torch_repro._common.threads import cancellable_sleep, in_parallel, on_cancel


def test_the_first_error_cancels_the_other_tasks():
    began, ended = threading.Barrier(3), []

    def task(name):
        began.wait()
        try:
            if name == "fails":
                raise ValueError(name)
            if name == "sleeps":
                cancellable_sleep(600)
            with on_cancel((blocked := threading.Event()).set):
                blocked.wait()
        finally:
            ended.append(name)

    with pytest.raises(ValueError, match="fails"):
        in_parallel(task, ["fails", "sleeps", "blocks", "never starts"], 3)
    assert sorted(ended) == ["blocks", "fails", "sleeps"]
