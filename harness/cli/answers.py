"""The commands that answer a question about one script or project: bisect and run."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated

from typer import Exit, Option, Typer

from harness.cli import options as o
from harness.cli.intake import Yes, fields_of, require_consent, show_intake
from harness.cli.terminal import print_estimate, print_json, print_lines
from harness.core.errors import InputError
from harness.core.verdict import Verdict
from harness.core.versions import parse_if_given
from harness.jobs.settings import Settings, Subject

app = Typer()


@app.command()
@o.with_settings()
@o.with_subject()
def bisect(
    subject: Subject,
    settings: Settings,
    low: o.From = None,
    high: o.To = None,
    seen_on: Annotated[str | None, Option(metavar="V", help="A release that has the bug.")] = None,
    exhaustive: Annotated[bool, Option("--exhaustive", help="Run every release.")] = False,
    package: Annotated[
        str | None, Option(metavar="NAME", help="Bisect this package's versions, not torch's.")
    ] = None,
    torch: Annotated[
        str | None, Option(metavar="V", help="With --package, the torch to hold still.")
    ] = None,
    results: Annotated[
        Path, Option(metavar="DIR", help="A folder of results, whose cells stand for runs.")
    ] = Path("results"),
    dry_run: o.DryRun = False,
    yes: Yes = False,
    markdown: o.Markdown = False,
    json: o.Json = False,
) -> None:
    """Find where a bug appeared and where it was fixed.

    Example: torch-repro bisect bug.py --seen-on 2.4.0
    """
    from harness.cli import fields, report
    from harness.cli.progress import PlainProgress, showing_progress
    from harness.jobs.bisect import Bisect, Question
    from harness.jobs.subject import open_subject

    o.one_format(markdown, json)
    bounds = parse_if_given(low, "--from"), parse_if_given(high, "--to")
    question = Question(
        *bounds,
        parse_if_given(seen_on, "--seen-on"),
        exhaustive,
        results,
        package,
        parse_if_given(torch, "--torch"),
    )
    with open_subject(subject, settings, PlainProgress()) as intake:
        show_intake(intake)
        require_consent(intake, in_docker=settings.backend == "docker", yes=yes or dry_run)
        with showing_progress() as progress:
            job = Bisect(intake.repro, question, settings, progress)
            finding = None if dry_run else job.search()
    if not finding:
        print_estimate(job.estimate(), json)
        return
    if json:
        print_json(fields.of_finding(finding) | {"input": fields_of(intake)})
    elif markdown:
        from harness.cli import paste

        flags = {"from": low, "to": high, "seen-on": seen_on, "exhaustive": exhaustive}
        flags |= {"package": package, "torch": torch}
        print_lines([paste.of_finding(finding, paste.flags(subject, settings, flags))])
    else:
        print_lines(report.of_finding(finding, intake.name))
    raise Exit(130 if finding.interrupted else _exit_code(finding.history.verdicts.values()))


@app.command()
@o.with_settings()
@o.with_subject()
def run(
    subject: Subject,
    settings: Settings,
    torch: Annotated[str | None, Option(metavar="V", help="The release to run on.")] = None,
    python: Annotated[
        str | None, Option(metavar="PATH", help="An interpreter with torch, used as it is.")
    ] = None,
    workaround: Annotated[
        bool, Option("--workaround", help="Apply the header's workaround-edit first.")
    ] = False,
    yes: Yes = False,
    markdown: o.Markdown = False,
    json: o.Json = False,
) -> None:
    """Run a script or a project's command on one release.

    Example: torch-repro run bug.py --torch 1.13.1
    """
    from contextlib import nullcontext

    from harness.cli import fields, report
    from harness.cli.progress import PlainProgress, showing_progress
    from harness.jobs.run import run_on_interpreter, run_on_release
    from harness.jobs.subject import open_subject
    from harness.jobs.workaround import worked_around

    o.one_format(markdown, json)
    if (torch is None) == (python is None):
        raise InputError("run needs one of --torch and --python.", "For example: --torch 1.13.1")
    if python is not None and (subject.requirements or settings.backend or settings.cuda):
        raise InputError(
            "--python uses an interpreter as it is, without --with, --backend or --cuda.",
            "Leave them out, or use --torch.",
        )
    with open_subject(subject, settings, PlainProgress()) as intake:
        show_intake(intake)
        require_consent(intake, in_docker=settings.backend == "docker", yes=yes)
        chosen = worked_around(intake.repro) if workaround else nullcontext(intake.repro)
        with chosen as repro, showing_progress() as progress:
            if release := parse_if_given(torch, "--torch"):
                done = run_on_release(repro, release, settings, progress)
            else:
                done = run_on_interpreter(repro, python or "", settings)
    if json:
        print_json(fields.of_run(done) | {"input": fields_of(intake)})
    elif markdown:
        from harness.cli import paste

        print_lines([paste.of_run(done, paste.flags(subject, settings, {"torch": done.torch}))])
    else:
        print_lines(report.of_run(done))
    raise Exit(_exit_code([done.verdict]))


def _exit_code(verdicts: Collection[Verdict]) -> int:
    return 0 if Verdict.REPRODUCED in verdicts else 1 if Verdict.PASSED in verdicts else 3
