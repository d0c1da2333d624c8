"""The commands `run` and `new`, which run one report or save it."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from torch_repro._answer.blocks import Paragraph
from torch_repro._cli import consent, flags
from torch_repro._cli.app import Topic, app, exit_code
from torch_repro._cli.flags import Json, Markdown, with_options
from torch_repro._cli.terminal import say, show, showing_progress
from torch_repro._common.errors import InputError
from torch_repro._common.text import join_names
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
    from torch_repro._intake.look import look_on_release
    from torch_repro._run.answer import answer_of, blocks
    from torch_repro._run.run import check_keep_folder, copy_files, run_look

    if (options.torch is None) == (options.python is None):
        raise InputError("run needs one of --torch and --python.", "For example: --torch 1.13.1")
    if keep:
        check_keep_folder(keep)
    with consent.open_and_ask(options) as (intake, options):
        with showing_progress() as progress:
            look = look_on_release(intake, options, progress)
            done = run_look(look, progress, keep_files=bool(keep))
        kept = copy_files(done, keep) if keep else []
    show(answer_of(done, look.input, kept), blocks(done, markdown), json=json, markdown=markdown)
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
    from torch_repro._intake.look import why_no_failure
    from torch_repro._intake.opening import open_report, save
    from torch_repro._run.answer import Saved

    with open_report(report, options.requirements, options.cuda_as_cpu) as intake:
        if intake.report.refusal:
            raise intake.report.refusal
        consent.introduce(intake)
        path = save(intake, out)
    if others := [file.name for file in intake.repro.files[1:]]:
        say(f"It uses {', '.join(others)}, which must lie beside it.")
    notes = [why_no_failure(intake)[0]] if intake.cost else []
    if any(not reading.is_fallback for reading in intake.other_readings):
        notes.append("The report can be read in other ways too. `bisect` on the report tries each.")
    say(*notes)
    answer = Saved(**vars(intake.input), path=path)
    answer = replace(answer, notes=[*answer.notes, *notes])
    track = f" --track {intake.cost}" if intake.cost else ""
    saved = f"Saved {path}. Next: torch-repro bisect {shlex.quote(str(path))}{track}"
    show(answer, [Paragraph(saved)], json=json)
