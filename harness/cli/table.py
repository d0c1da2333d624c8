"""The commands that make the compatibility table: matrix, plan, merge and publish."""

import json as jsonlib
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

from packaging.version import Version
from typer import Argument, Exit, Option, Typer

from harness.cli import options as o
from harness.cli.terminal import print_estimate, print_json, print_lines, safe, write
from harness.core.errors import InputError
from harness.core.text import format_size
from harness.core.verdict import Verdict
from harness.core.versions import parse_if_given
from harness.jobs.settings import Settings, Subject

if TYPE_CHECKING:
    from harness.jobs.shards import Shard

app = Typer()

Scripts = Annotated[
    list[Path] | None, Argument(help="Scripts, or folders of them.", show_default="repros")
]
Results = Annotated[Path, Option(metavar="DIR", help="The folder of results.")]


@app.command()
@o.with_settings()
@o.with_subject("words", "requirements", "project", "extras", "env", "data", "network")
def matrix(
    subject: Subject,
    settings: Settings,
    low: o.From = None,
    high: o.To = None,
    shard: Annotated[str, Option(metavar="I/N", help="Run one share of the releases.")] = "1/1",
    results: Results = Path("results"),
    dry_run: o.DryRun = False,
    markdown: Annotated[bool, Option("--markdown", help="Print a project's table.")] = False,
    json: o.Json = False,
) -> None:
    """Run scripts, or a project's tests, on every release.

    The scripts are those in repros/ by default, and only missing or stale cells are run.

    Example: torch-repro matrix --from 2.14 --shard 1/2
    """
    from harness.cli.progress import showing_progress
    from harness.jobs.entries import open_entries, orphans, refuse_to_discard
    from harness.jobs.matrix import Matrix
    from harness.jobs.shards import Shard
    from harness.results.folder import ResultsFolder

    o.one_format(markdown, json)
    part = parse_if_given(low, "--from"), parse_if_given(high, "--to"), Shard.parse(shard)
    if subject.project:
        _survey(subject, settings, part, dry_run, json)
    if markdown or subject.extras or settings.channel:
        raise InputError(
            "In a matrix, --markdown, --extra and --channel need --project.",
            "For scripts, see `publish` and `bisect`.",
        )
    scripts, folder = [Path(word) for word in subject.words], ResultsFolder(results)
    with (
        open_entries(scripts, subject.requirements, subject.declared) as entries,
        showing_progress() as progress,
    ):
        if subject.requirements or subject.declared:
            refuse_to_discard(entries, folder)
        devices = tuple({device for entry in entries for device in entry.script.about.devices})
        job = Matrix(entries, folder, *part, settings.for_devices(devices), progress)
        tally = None if dry_run else job.fill()
    for file in orphans(scripts, entries, folder):
        write(sys.stderr, safe(f"{file} has no script here. Delete it to drop its row.\n"))
    if not tally:
        print_estimate(job.estimate(), json)
        return
    if json:
        print_json(asdict(tally))
    else:
        print_lines(
            [
                f"Wrote {tally.written} cells to {results}, on {tally.device} ({tally.backend} "
                f"back end), and downloaded {format_size(tally.downloaded_bytes)}.",
                *dict.fromkeys(f"Not run on {gap.torch}: {gap.detail}" for gap in tally.gaps),
            ]
        )
    raise Exit(0 if all(gap.impossible for gap in tally.gaps) else 3)


def _survey(
    subject: Subject,
    settings: Settings,
    part: "tuple[Version | None, Version | None, Shard]",
    dry_run: bool,
    json: bool,
) -> NoReturn:
    from harness.cli.progress import showing_progress
    from harness.cli.support import as_fields, as_markdown
    from harness.jobs.subject import open_subject
    from harness.jobs.support import SupportMatrix

    with showing_progress() as progress, open_subject(subject, settings, progress) as intake:
        job = SupportMatrix(intake.repro, *part, settings, progress)
        support = None if dry_run else job.run()
    if not support:
        print_estimate(job.estimate(), json)
        raise Exit
    if json:
        print_json(as_fields(support))
    else:
        print_lines([as_markdown(support)])
    verdicts = {verdict for row in support.verdicts.values() for verdict in row.values()}
    raise Exit(3 if support.faults or verdicts == {Verdict.CANNOT_RUN} else 0)


@app.command()
@o.with_settings("index_url")
def plan(
    settings: Settings,
    scripts: Scripts = None,
    results: Results = Path("results"),
    size: Annotated[int, Option(min=1, help="The most releases in a shard.")] = 8,
    json: o.Json = False,
) -> None:
    """List the shards that have work, as lines for $GITHUB_OUTPUT."""
    from harness.cli.progress import showing_progress
    from harness.jobs.entries import open_entries
    from harness.jobs.shards import plan_shards
    from harness.results.folder import ResultsFolder

    with open_entries(scripts or ()) as entries, showing_progress() as progress:
        shards = plan_shards(entries, ResultsFolder(results), size, settings, progress)
    if json:
        print_json({str(device): found for device, found in shards.items()})
    else:
        print_lines(f"{device}={jsonlib.dumps(found)}" for device, found in shards.items())


@app.command()
def merge(
    shards: Annotated[
        list[Path] | None,
        Argument(metavar="DIR...", help="Folders of results, or of such folders."),
    ] = None,
    results: Results = Path("results"),
    json: o.Json = False,
) -> None:
    """Join results, and list the changed verdicts as Markdown."""
    from harness.jobs.publish import merge
    from harness.site.markdown import changes_page

    merged = merge(shards or (), results)
    for name in merged.outdated:
        write(sys.stderr, safe(f"Cells from an older script of {name} were left out.\n"))
    if json:
        print_json(asdict(merged))
    else:
        print_lines([changes_page(merged.changes)])


@app.command()
def publish(
    out: Annotated[Path, Option(metavar="DIR", help="Where to write the site.")],
    results: Results = Path("results"),
    readme: Annotated[
        Path | None, Option(metavar="FILE", help="Also renew the short table in this file.")
    ] = None,
    json: o.Json = False,
) -> None:
    """Write the table as a static site, JSON and Markdown.

    Example: torch-repro publish --out site
    """
    from harness.jobs.publish import publish

    count = publish(results, out, readme)
    if json:
        print_json({"repros": count, "out": out})
    else:
        print_lines([f"Published {count} repros: open {out / 'index.html'}"])
