"""The commands that make the compatibility table: matrix, plan, merge and publish."""

import json as jsonlib
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from harness.cli import options as o
from harness.cli.terminal import print_estimate, print_json, print_lines, safe, write
from harness.core.sizes import format_size
from harness.jobs.settings import Settings

app = Typer()

Scripts = Annotated[
    list[Path] | None, Argument(help="Scripts, or folders of them.", show_default="repros")
]
Results = Annotated[Path, Option(metavar="DIR", help="The folder of results.")]


@app.command()
@o.with_settings()
def matrix(
    settings: Settings,
    scripts: Scripts = None,
    low: o.From = None,
    high: o.To = None,
    shard: Annotated[str, Option(metavar="I/N", help="Run one share of the releases.")] = "1/1",
    results: Results = Path("results"),
    dry_run: o.DryRun = False,
    requirements: o.With = None,
    json: o.Json = False,
) -> None:
    """Run repros on every release, wherever the results lack a cell or have a stale one.

    Example: torch-repro matrix --from 2.14 --shard 1/2
    """
    from harness.cli.progress import showing_progress
    from harness.jobs.entries import open_entries
    from harness.jobs.matrix import Matrix
    from harness.jobs.shards import Shard
    from harness.results.folder import Folder

    part = o.version(low, "--from"), o.version(high, "--to"), Shard.parse(shard)
    with open_entries(scripts or (), requirements or ()) as entries, showing_progress() as progress:
        devices = tuple({device for entry in entries for device in entry.script.about.devices})
        job = Matrix(entries, Folder(results), *part, settings.for_devices(devices), progress)
        if dry_run:
            print_estimate(job.estimate(), json)
            return
        tally = job.fill()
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


@app.command()
@o.with_settings("index_url")
def plan(
    settings: Settings,
    scripts: Scripts = None,
    results: Results = Path("results"),
    size: Annotated[int, Option(min=1, help="The most releases in a shard.")] = 8,
    json: o.Json = False,
) -> None:
    """List the shards that have cells to run, as lines for $GITHUB_OUTPUT."""
    from harness.cli.progress import showing_progress
    from harness.jobs.entries import open_entries
    from harness.jobs.shards import plan_shards
    from harness.results.folder import Folder

    with open_entries(scripts or ()) as entries, showing_progress() as progress:
        shards = plan_shards(entries, Folder(results), size, settings, progress)
    if json:
        print_json({str(device): found for device, found in shards.items()})
    else:
        print_lines(f"{device}={jsonlib.dumps(found)}" for device, found in shards.items())


@app.command()
def merge(
    shards: Annotated[
        list[Path] | None, Argument(metavar="DIR...", help="Folders of results.")
    ] = None,
    results: Results = Path("results"),
    json: o.Json = False,
) -> None:
    """Join folders of results, and list the verdicts that changed, as Markdown."""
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
