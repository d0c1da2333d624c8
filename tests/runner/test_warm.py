"""Forks of a warm process."""

from dataclasses import replace

import pytest

from torch_repro._runner.base import Job
from torch_repro._script.repro import load_repro
from torch_repro._verdict.outcome import Ending, Limits

LIMITS = Limits(60, 10**9)
ENDINGS = [
    "import sys, torch; print(sys.argv[1:], 'launch' in sys.modules); print('e', file=sys.stderr)",
    "def f():\n  raise ValueError('no')\nf()",
    "import sys; sys.exit('gave up')",
    "import sys; sys.exit(3)",
    "import ctypes; ctypes.string_at(0)",
    "input()",
    "import atexit; atexit.register(print, 'last')",
    "import threading; threading.Timer(0.05, print, ['late']).start()",
]


@pytest.fixture
def job(environment, script):
    script("VALUE = 7", "a folder/aid.py")
    repro = load_repro(script("import aid", "a folder/bug.py"))

    def edited(source="", **more):
        job = Job(replace(repro, source=source), environment.spec, LIMITS, is_edited=True)
        return replace(job, **more)

    return edited


@pytest.fixture
def warm(environment, job):
    with environment.warm(job()) as warm:
        yield warm


def test_a_fork_ends_as_a_new_process_does(environment, warm, job):
    def seen(outcome):
        return outcome.ending, outcome.status, outcome.text, outcome.statements, outcome.stdout

    for source in ENDINGS:
        assert seen(warm.run(job(source))) == seen(environment.run(job(source)))


def test_a_fork_has_torch_and_its_limits_but_nothing_of_the_last_run(warm, job):
    check = (
        "import os, sys, aid\nassert not os.listdir() and not hasattr(sys.modules['torch'], 'x')\n"
    )
    assert warm.run(job(check + "open('file', 'w'); sys.modules['torch'].x = 1")).passed
    assert warm.run(job("while True: pass", limits=Limits(0.2, 10**9))).ending is Ending.TIMED_OUT
    assert warm.run(job(check)).passed


def test_each_trial_draws_its_own_random_numbers(warm, job):
    draw = "import random; print(random.random())"
    first, second, again = (warm.run(job(draw, trial=trial)).stdout for trial in (0, 1, 0))
    assert first == again != second
