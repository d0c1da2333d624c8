"""The words and names that several answers share."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from torch_repro._answer.blocks import Span
from torch_repro._common.text import join_names
from torch_repro._verdict.emulation import ON_EMULATED_GPU
from torch_repro._verdict.outcome import Outcome
from torch_repro._verdict.verdict import Verdict

if TYPE_CHECKING:
    from torch_repro._runner.session import Session

ON_DEVICE = {"cpu": "on the CPU", "cuda": "on CUDA", "emulated-cuda": ON_EMULATED_GPU}
LABELS = {
    Verdict.REPRODUCED: Span("✗ bug", "bad"),
    Verdict.PASSED: Span("✓ passes", "good"),
    Verdict.OTHER_FAILURE: Span("! other failure", "warning"),
    Verdict.CANNOT_RUN: Span("- cannot run", "absent"),
    None: Span("? unknown", "faint"),
}
REPOSITORIES = {"torch": "pytorch/pytorch", "torchvision": "pytorch/vision"}
SETUP_NAMES = {"python": "Python", "cuda": "CUDA", "cpu": "CPU", "gpu": "GPU"}


def where(session: "Session") -> str:
    return f"{ON_DEVICE[session.device]} ({session.backend.name} back end)"


def describe_setup(outcome: Outcome) -> str:
    shown = (name for name in outcome.setup if name != "commit")
    parts = [f"{SETUP_NAMES.get(name, name)} {outcome.setup[name]}" for name in shown]
    return ", ".join([*parts, "thin build"] if outcome.build == "thin" else parts)


def incomplete_since(missed: Sequence[object]) -> str:
    names = join_names(list(map(str, missed)))
    return f"This is incomplete, since {names} could not be tried: run it again."
