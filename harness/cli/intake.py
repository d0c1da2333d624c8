"""The `new` command, and what `bisect` and `run` say about a report before they run it."""

import shlex
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from harness.cli import options as o
from harness.cli.terminal import print_json, print_lines, safe, write
from harness.core.errors import InputError

if TYPE_CHECKING:
    from harness.jobs.intake import Intake

app = Typer()

Yes = Annotated[bool, Option("--yes", help="Run code from a URL outside Docker without asking.")]


@app.command()
def new(
    report: Annotated[str, Argument(help="A report, a script, a notebook, - or an issue's URL.")],
    out: Annotated[
        Path | None,
        Option(metavar="PATH", help="Where to save it.", show_default="repros/TITLE.py"),
    ] = None,
    cuda_as_cpu: o.CudaAsCpu = False,
    requirements: o.With = None,
    json: o.Json = False,
) -> None:
    """Save a bug report as a repro, with its header. Nothing is run.

    Example: torch-repro new issue.md
    """
    from harness.jobs.intake import opened, save

    with opened(report, requirements or (), cuda_as_cpu) as intake:
        show_intake(intake)
        if intake.fetched:
            _show_code(intake)
        path = save(intake, out)
        if others := [file.name for file in intake.repro.files[1:]]:
            _say([f"It uses {', '.join(others)}, which must lie beside it."])
    if json:
        print_json({"path": path, **fields_of(intake)})
    else:
        print_lines([f"Saved {path}. Next: torch-repro bisect {shlex.quote(str(path))}"])


def fields_of(intake: "Intake") -> dict[str, object]:
    about = intake.repro.about
    return {
        "name": intake.name,
        "title": about.title,
        "reported_error": about.error or None,
        "seen_on": about.seen_on,
        "changes": intake.changes,
        "notes": intake.notes,
        "requirements": intake.repro.needs.requirements,
        "needs_cuda": intake.needs_cuda,
        "stand_in": about.stand_in,
    }


def show_intake(intake: "Intake") -> None:
    """Say what was changed and learnt. For an ordinary script, that is nothing."""
    about, lines = intake.repro.about, []
    if intake.changes:
        lines += [f"Changes to a copy of {intake.name}:", *(f"  {c}" for c in intake.changes)]
    if intake.added:
        lines.append(f"Also needs: {', '.join(intake.added)}")
    if intake.repro.from_report:
        lines.append(f"Reported error: {about.error or 'none found'}")
        lines.append(f"Reported release: {about.seen_on or 'none found'}")
    _say([*lines, *intake.notes])


def require_consent(intake: "Intake", *, in_docker: bool, yes: bool) -> None:
    """Show fetched code, and return only if it may run."""
    if not intake.fetched:
        return
    _show_code(intake)
    # Packages are installed outside the container, and building one runs its code.
    if yes or (in_docker and not intake.own_dependencies):
        return
    step = "Read it, then add --yes; or use --backend docker."
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        raise InputError(
            "Code from a URL, and packages that it names, run outside Docker only after a yes.",
            step,
        )
    write(
        sys.stderr, "A plain environment is not a sandbox: this can read and change your files.\n"
    )
    write(sys.stderr, "Run it? [y/N] ")
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise InputError("The code was not run.", step)


def _show_code(intake: "Intake") -> None:
    lines = intake.repro.source.rstrip("\n").split("\n")
    _say([f"The code from {intake.name}:", *(f"{n:4} | {x}" for n, x in enumerate(lines, 1))])


def _say(lines: Iterable[str]) -> None:
    write(sys.stderr, "".join(safe(line) + "\n" for line in lines))
