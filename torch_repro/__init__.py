"""What the torch-repro command does, for Python programs. See docs/api.md.

The names in `__all__` are the whole public interface. The `harness` package is private.
"""

from harness.core.errors import InputError, ReproError
from harness.core.verdict import Verdict
from torch_repro._calls import bisect, read_results, run
from torch_repro._values import Answer, Probe, Row, Window

__all__ = [
    "Answer",
    "InputError",
    "Probe",
    "ReproError",
    "Row",
    "Verdict",
    "Window",
    "bisect",
    "read_results",
    "run",
]
