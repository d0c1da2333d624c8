"""What `cross` found, as a grid in text and in Markdown."""

from rich.text import Text

from torch_repro._answer.markdown import escape, escape_note, grid
from torch_repro._answer.repeat import how_to_repeat
from torch_repro._answer.text import styled
from torch_repro._answer.wording import ON_DEVICE, where
from torch_repro._cli.text import Lines
from torch_repro._common.text import join_nonempty
from torch_repro._cross.crossing import Crossing, Problem
from torch_repro._verdict.privacy import Censor
from torch_repro._verdict.verdict import Verdict

_CELLS = {
    Verdict.PASSED: ("✓ loads", "green"),
    Verdict.REPRODUCED: ("✗ fails", "red"),
    Verdict.OTHER_FAILURE: ("! other", "yellow"),
    Verdict.CANNOT_RUN: ("- not run", "blue"),
}
_CORNER = "saved ↓ loaded →"


def as_text(found: Crossing) -> Lines:
    yield ""
    yield styled(found.summary, "bold")
    yield ""
    width = max(9, *(len(str(release)) for release in found.releases))

    def row(head: object, cells: list[tuple[str, str]]) -> Text:
        line = styled(f"  {head!s:<{max(width, len(_CORNER))}}")
        for label, colour in cells:
            line += styled(f"  {label:<{width}}", colour)
        line.rstrip()
        return line

    yield row(_CORNER, [(str(release), "bold") for release in found.releases])
    for saved_on, verdicts in found.grid.items():
        yield row(saved_on, [_CELLS[verdict] for verdict in verdicts.values()])
    for problem in found.problems:
        yield ""
        yield styled(_pairs(found, problem), "bold")
        yield f"  {problem.detail}"
    yield from ("", *found.notes)
    yield styled(f"Ran {found.save.name}, then {found.load.name}, {where(found.session)}.", "dim")


def as_markdown(found: Crossing) -> str:
    rows = [
        [str(saved_on), *(_CELLS[verdict][0] for verdict in verdicts.values())]
        for saved_on, verdicts in found.grid.items()
    ]
    runs = found.outcomes
    censors = (Censor(repro, runs) for repro in (found.save, found.load))
    censor = next((censor for censor in censors if censor.is_needed), str)
    problems = [f"- {_pairs(found, p)}: {escape(censor(p.detail))}" for p in found.problems]
    return join_nonempty(
        "\n\n",
        f"**{escape(found.summary)}**",
        f"Run {ON_DEVICE[found.session.device]}.",
        grid([_CORNER, *map(str, found.releases)], rows),
        "\n".join(problems),
        *map(escape_note, map(censor, found.notes)),
        *how_to_repeat(found.session, [found.save, found.load], found.saves.values(), ["cross"]),
    )


def _pairs(found: Crossing, problem: Problem) -> str:
    saved_on = found.ranges(problem.saved_on)
    if not problem.loaded_on:
        return f"Not saved on {saved_on}"
    return f"Saved on {saved_on}; loaded on {found.ranges(problem.loaded_on)}"
