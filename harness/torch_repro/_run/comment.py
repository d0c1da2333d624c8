"""What `run` found, as Markdown."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from msgspec.structs import replace

from torch_repro._answer.markdown import escape, escape_note, grid
from torch_repro._common.text import join_nonempty
from torch_repro._run.render import run_summary
from torch_repro._script.options import Options
from torch_repro._verdict.outcome import Outcome
from torch_repro._verdict.privacy import Censor
from torch_repro._verdict.summary import VERDICTS
from torch_repro._verdict.verdict import Verdict

if TYPE_CHECKING:
    from torch_repro._bisect.bisection import Bisection
    from torch_repro._run.run import Run
from torch_repro._answer.repeat import how_to_repeat

if TYPE_CHECKING:
    from torch_repro._bisect.bisection import Bisection
    from torch_repro._run.run import Run


def of_run(run: Run) -> str:
    torch = run.torch or "(none)"
    rows = {torch: (run.verdict, run.outcome)}
    title = f"**{escape(run_summary(run))}**"
    details = _how_to_repeat(run, rows, "run", replace(run.session.options, torch=run.torch))
    censor = Censor(run.repro, [run.outcome])
    notes = map(escape_note, map(censor, run.notes))
    return join_nonempty("\n\n", title, _table(rows, "torch", censor), *notes, *details)


_Rows = dict[str, tuple[Verdict, Outcome]]


def _table(rows: _Rows, package: str, censor: Censor) -> str:
    cells = [[name, VERDICTS[v], escape(censor.error(run))] for name, (v, run) in rows.items()]
    return grid([package, "Result", "Detail"], cells) if cells else ""


def _how_to_repeat(
    result: Bisection | Run, rows: _Rows, command: str, options: Options
) -> Iterator[str]:
    outcomes = [outcome for _, outcome in rows.values()]
    return how_to_repeat(result.session, [result.repro], outcomes, [command], options)
