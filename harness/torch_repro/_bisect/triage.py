"""`bisect --reduce --explain` goes on from a window to the minimal script and the suspect.

The command imports this only for those flags, which keeps a plain bisect quick.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field

from msgspec import structs
from packaging.version import Version

from torch_repro._answer.blocks import Block, paragraphs
from torch_repro._bisect.answer import Answer
from torch_repro._bisect.bisection import Bisection
from torch_repro._common.errors import ReproError, explaining_disk_errors
from torch_repro._common.progress import Progress
from torch_repro._common.text import join_nonempty
from torch_repro._explain.answer import Explanation
from torch_repro._explain.answer import blocks as explanation_blocks
from torch_repro._explain.explain import explain_repro
from torch_repro._intake.opening import with_source
from torch_repro._reduce.answer import Reduction
from torch_repro._reduce.answer import blocks as reduction_blocks
from torch_repro._reduce.extract import as_repro
from torch_repro._reduce.reduce import reduce_repro
from torch_repro._reduce.replay import Replay
from torch_repro._script.repro import Repro
from torch_repro._verdict.history import History
from torch_repro._verdict.privacy import LEFT_OUT, may_read_data


@dataclass(frozen=True, kw_only=True)
class TriagedAnswer(Answer):
    reduction: Reduction | None
    explanation: Explanation | None
    """It explains the minimal script, if there is one."""
    triage_notes: list[str]


@dataclass
class Triage:
    """The results of the two steps. One that fails leaves a note, and the other still counts."""

    has_data: bool  # the script may read the user's data, so an error may quote it
    interrupted: bool
    reduction: Reduction | None = None
    explanation: Explanation | None = None
    notes: list[str] = field(default_factory=list)
    public_notes: list[str] = field(default_factory=list)  # the same notes, safe to post

    def added_to(self, answer: Answer) -> TriagedAnswer:
        return TriagedAnswer(
            **vars(answer),
            reduction=self.reduction,
            explanation=self.explanation,
            triage_notes=self.notes,
        )

    def blocks(self, is_comment: bool) -> Iterator[Block]:
        if self.reduction:
            yield from reduction_blocks(self.reduction, is_comment)
        if self.explanation:
            yield from explanation_blocks(self.explanation, is_comment)
        yield from paragraphs(self.public_notes if is_comment else self.notes)

    @contextmanager
    def attempting(self, goal: str) -> Iterator[None]:
        try:
            with explaining_disk_errors():
                yield
        except ReproError as error:
            self.notes.append(join_nonempty(" ", f"No {goal}:", str(error), error.next_step))
            self.public_notes.append(f"No {goal}: {LEFT_OUT}" if self.has_data else self.notes[-1])
        except KeyboardInterrupt:
            self.notes.append(f"No {goal}: it was interrupted.")
            self.public_notes.append(self.notes[-1])
            self.interrupted = True


def triage(found: Bisection, progress: Progress, *, reducing: bool, explaining: bool) -> Triage:
    has_data = may_read_data(found.repro, found.history.outcomes.values())
    done = Triage(has_data=has_data, interrupted=found.interrupted)
    if found.interrupted or not found.history.windows:
        return done
    # A release that the bisect had to run whole would give another answer thin.
    whole_only = tuple(found.session.whole_only)
    repro, options = found.repro, structs.replace(found.session.options, whole_only=whole_only)
    bad, good = _boundary(found.history)
    if tests := found.history.failing_tests:
        repro = repro.following(tests[0], alone=False)
    if reducing:
        with done.attempting("minimal script"):
            done.reduction = reduce_repro(repro, options, progress, bad, good)
            done.interrupted = done.reduction.interrupted
            if done.reduction.files:
                done.notes.append("`torch-repro reduce --out` saves it with the files it needs.")
    if explaining and not done.interrupted:
        with done.attempting("suspect"), _smallest(repro, done.reduction) as script:
            if not good:
                raise ReproError("no release next to the bug passes.", "")
            done.explanation = explain_repro(script, options, progress, good, bad)
            done.interrupted = done.explanation.interrupted
    return done


def _smallest(repro: Repro, reduction: Reduction | None) -> AbstractContextManager[Repro]:
    if not reduction:
        return nullcontext(repro)
    if reduction.needs_only_torch:
        return as_repro(Replay(reduction.code, reduction.files), repro)
    return with_source(repro, reduction.code)


def _boundary(history: History) -> tuple[Version, Version | None]:
    """Return the bad and the good release where the bug appeared, or else where it was fixed."""
    window = next(w for w in history.windows if w.last_bad >= (history.reference or w.last_bad))
    if window.last_good:
        return window.first_bad, window.last_good
    return window.last_bad, window.fixed_in
