"""`run` and `new`: one report, run or saved."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from torch_repro._cli import consent, flags
from torch_repro._cli import markdown as md
from torch_repro._cli.app import Topic, app, exit_code
from torch_repro._cli.flags import Json, Markdown, with_options
from torch_repro._cli.terminal import print_answer, say, showing_progress
from torch_repro._common.errors import InputError
from torch_repro._common.text import join_names
from torch_repro._run import comment, render
from torch_repro._script.options import Options


@app.command(rich_help_panel=Topic.BUG)
@with_options("torch", "python", "workaround", *flags.BUG, *flags.RUN)
def run(
    options: Options,
    keep: Annotated[
        Path | None, Option(metavar="DIR", help="Copy the files that it writes into this folder.")
    ] = None,
    markdown: Markdown = False,
    json: Json = False,
) -> None:
    """Run a script or a project's command on one release.

    Example: torch-repro run bug.py --torch 1.13.1
    """
    from torch_repro._run import keep as keeping
    from torch_repro._run import run
    from torch_repro._runner.kept import EVERYTHING

    if (options.torch is None) == (options.python is None):
        raise InputError("run needs one of --torch and --python.", "For example: --torch 1.13.1")
    if keep:
        keeping.check_folder(keep)
    with consent.open_and_ask(options) as (intake, options):
        with showing_progress() as progress:
            done = run.run(intake.repro, options, progress, EVERYTHING if keep else ())
        kept = keeping.copy_out(done.repro, done.outcome, keep) if keep else []
    if markdown:
        md.print_comment(comment.of_run(done))
    else:
        fields = done.as_json() | {"input": intake.as_json(), "kept": kept}
        print_answer(json, fields, render.of_run(done))
    if kept:
        say(f"Kept {join_names(list(map(str, kept)))}.")
    elif keep:
        say("Nothing was kept, since it left no file in its working folder.")
    raise Exit(exit_code([done.verdict]))


@app.command(rich_help_panel=Topic.BUG)
@with_options("cuda_as_cpu", "requirements")
def new(
    options: Options,
    report: Annotated[str, Argument(help="A report, a script, a notebook, - or an issue's URL.")],
    out: Annotated[Path | None, Option(metavar="PATH", help="Else repros/TITLE.py.")] = None,
    json: Json = False,
) -> None:
    """Save a bug report as a repro, with its header. Nothing is run.

    Example: torch-repro new issue.md
    """
    from torch_repro._intake import opening as repros

    with repros.open_report(report, options.requirements, options.cuda_as_cpu) as intake:
        consent.introduce(intake)
        path = repros.save(intake, out)
    if others := [file.name for file in intake.repro.files[1:]]:
        say(f"It uses {', '.join(others)}, which must lie beside it.")
    symptom, fields = intake.report.symptom, {"path": path, **intake.as_json()}
    if symptom.caveat:
        say(symptom.caveat)
        fields["notes"] = [*intake.report.notes, symptom.caveat]
    track = f" --track {symptom.cost}" if symptom.cost else ""
    saved = f"Saved {path}. Next: torch-repro bisect {shlex.quote(str(path))}{track}"
    print_answer(json, fields, [saved])
