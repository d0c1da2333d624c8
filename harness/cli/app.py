"""The commands. Each imports its job when it is called, so that --help starts quickly."""

import platform
import sys
from collections.abc import Collection
from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from harness.cli import options as o
from harness.cli import table
from harness.cli.terminal import print_estimate, print_json, print_lines
from harness.core.errors import InputError
from harness.core.sizes import parse_size
from harness.core.verdict import Verdict
from harness.jobs.settings import Settings

app = Typer(no_args_is_help=True, pretty_exceptions_enable=False)
cache_app = Typer(no_args_is_help=True, help="Show or shrink what is kept on disk.")
images_app = Typer(no_args_is_help=True, help="List or build the Docker images.")
app.add_typer(table.app)
app.add_typer(cache_app, name="cache")
app.add_typer(images_app, name="images")


@app.callback()
def check_platform() -> None:
    """Find the PyTorch release in which a bug appeared, and the one that fixed it."""
    if sys.platform not in ("linux", "darwin"):
        raise InputError(
            f"{platform.system()} is not supported.", "Use Linux; on Windows, run this in WSL."
        )
    if platform.machine() not in ("x86_64", "aarch64", "arm64"):
        raise InputError(
            f"PyTorch has no wheels for {platform.machine()}.", "Use an x86-64 or ARM64 machine."
        )


@app.command()
@o.with_settings()
def bisect(
    settings: Settings,
    script: o.Script,
    low: o.From = None,
    high: o.To = None,
    seen_on: Annotated[str | None, Option(metavar="V", help="A release that has the bug.")] = None,
    expect: o.Expect = None,
    exhaustive: Annotated[bool, Option("--exhaustive", help="Run every release.")] = False,
    results: Annotated[
        Path, Option(metavar="DIR", help="A folder of results, whose cells stand for runs.")
    ] = Path("results"),
    dry_run: o.DryRun = False,
    requirements: o.With = None,
    json: o.Json = False,
) -> None:
    """Find where a script's bug appeared and where it was fixed.

    Example: torch-repro bisect bug.py --seen-on 2.4.0
    """
    from harness.cli import fields, report
    from harness.cli.progress import showing_progress
    from harness.core.repro import load_repro
    from harness.jobs.bisect import Bisect, Question

    repro = load_repro(script, requirements or ())
    bounds = o.version(low, "--from"), o.version(high, "--to")
    question = Question(*bounds, o.version(seen_on, "--seen-on"), expect, exhaustive, results)
    with showing_progress() as progress:
        job = Bisect(repro, question, settings, progress)
        if dry_run:
            print_estimate(job.estimate(), json)
            return
        finding = job.search()
    if json:
        print_json(fields.of_finding(finding))
    else:
        print_lines(report.of_finding(finding))
    raise Exit(130 if finding.interrupted else _exit_code(finding.history.verdicts.values()))


@app.command()
@o.with_settings()
def run(
    settings: Settings,
    script: o.Script,
    torch: Annotated[str | None, Option(metavar="V", help="The release to run on.")] = None,
    python: Annotated[
        str | None, Option(metavar="PATH", help="An interpreter with torch, used as it is.")
    ] = None,
    expect: o.Expect = None,
    workaround: Annotated[
        bool, Option("--workaround", help="Apply the header's workaround-edit first.")
    ] = False,
    requirements: o.With = None,
    json: o.Json = False,
) -> None:
    """Run a script on one release.

    Example: torch-repro run bug.py --torch 1.13.1
    """
    from harness.cli import fields, report
    from harness.cli.progress import showing_progress
    from harness.core.repro import load_repro
    from harness.jobs.run import run_on_interpreter, run_on_release
    from harness.jobs.workaround import worked_around

    repro = load_repro(script, requirements or ())
    if (torch is None) == (python is None):
        raise InputError("run needs one of --torch and --python.", "For example: --torch 1.13.1")
    if python is not None and (requirements or settings.backend or settings.cuda):
        raise InputError(
            "--python uses an interpreter as it is, without --with, --backend or --cuda.",
            "Leave them out, or use --torch.",
        )
    chosen = worked_around(repro) if workaround else nullcontext(repro)
    with chosen as repro, showing_progress() as progress:
        if release := o.version(torch, "--torch"):
            done = run_on_release(repro, release, expect, settings, progress)
        else:
            done = run_on_interpreter(repro, python or "", expect, settings)
    if json:
        print_json(fields.of_run(done))
    else:
        print_lines(report.of_run(done))
    raise Exit(_exit_code([done.verdict]))


def _exit_code(verdicts: Collection[Verdict]) -> int:
    return 0 if Verdict.REPRODUCED in verdicts else 1 if Verdict.PASSED in verdicts else 3


@cache_app.command()
def info(json: o.Json = False) -> None:
    """Show where the cache is, its size, and what it holds."""
    from harness.cli.machine import show_cache
    from harness.jobs.setup import open_cache

    show_cache(open_cache(), json)


@cache_app.command()
def prune(
    keep: Annotated[
        str, Option(metavar="SIZE", help="Keep this much of what was used most recently.")
    ] = "0",
    outcomes: Annotated[bool, Option("--outcomes", help="Forget stored outcomes too.")] = False,
    json: o.Json = False,
) -> None:
    """Remove the environments and images that are not in use. Outcomes stay."""
    from harness.cli.machine import show_cache
    from harness.jobs.setup import open_cache

    cache = open_cache()
    before = cache.size()
    cache.trim(min(parse_size(keep, "--keep"), cache.cap))
    if outcomes:
        cache.forget()
    show_cache(cache, json, freed=before - cache.size())


@images_app.command("list")
def list_images(json: o.Json = False) -> None:
    """Show the pins, and the images that have been built."""
    from harness.cli.machine import show_images

    show_images(json)


@images_app.command()
@o.with_settings("device", "cuda", "base_image", "index_url", "refresh")
def build(
    settings: Settings,
    releases: Annotated[
        list[str] | None, Argument(help="Releases such as 1.12.0, or variants: 1.12.0+cu116.")
    ] = None,
    every_pin: Annotated[bool, Option("--all", help="Build every line of the pins.")] = False,
    requirements: o.With = None,
    json: o.Json = False,
) -> None:
    """Build images now. Otherwise each is built when a script first needs it.

    Example: torch-repro images build 1.11.0+cu113 --with apex
    """
    from harness.cli.progress import showing_progress
    from harness.jobs.images import build_images, order_for, orders_for_pins

    orders = [order_for(text, settings.cuda, requirements or ()) for text in releases or ()]
    orders += orders_for_pins(requirements or ()) if every_pin else []
    if not orders:
        raise InputError("Name a release to build, or pass --all.", "For example: build 1.12.0")
    with showing_progress() as progress:
        results = list(build_images(orders, settings, progress))
    if json:
        print_json({"images": [asdict(result) for result in results]})
    else:
        print_lines(f"{result.image}: {result.tag or result.error}" for result in results)
    raise Exit(3 if any(result.error for result in results) else 0)


@app.command()
@o.with_settings("base_image", "index_url")
def doctor(settings: Settings, json: o.Json = False) -> None:
    """Show what this machine can do, and how to mend what it lacks."""
    from harness.cli.machine import show_checks
    from harness.jobs.doctor import examine

    show_checks(examine(replace(settings, refresh=True)), json)
