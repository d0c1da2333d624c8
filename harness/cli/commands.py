"""The commands: each parses, calls the API, and prints.

Each imports its part of the API when it is called, so that --help and completion start quickly.
"""

import json as jsonlib
import platform
import shlex
import sys
from collections.abc import Collection
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from harness.cli import flags, text
from harness.cli import markdown as md
from harness.cli.flags import Json, Markdown, Results, Yes, with_options
from harness.cli.terminal import PlainProgress, print_answer, print_lines, say, showing_progress
from harness.core.costs import Estimate
from harness.core.errors import InputError
from harness.core.options import Options
from harness.core.text import format_size, parse_size
from harness.core.verdict import Verdict
from harness.results.markdown import changes_page

_RESULTS = Path("results")

app = Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
cache_app = Typer(no_args_is_help=True, help="Show or shrink what is kept on disk.")
images_app = Typer(no_args_is_help=True, help="List or build the Docker images.")
app.add_typer(cache_app, name="cache")
app.add_typer(images_app, name="images")


def _show_version(wanted: bool) -> None:
    if wanted:
        print_lines([f"torch-repro {version('torch-repro')}"])
        raise Exit


@app.callback()
def check_platform(
    _: Annotated[
        bool, Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Find the PyTorch release in which a bug appeared, and the one that fixed it.

    \b
    Examples:
      torch-repro bisect bug.py --seen-on 2.4.0
      torch-repro bisect issue.md --markdown
      torch-repro bisect --project . -- pytest -k attention
      torch-repro run bug.py --torch 1.13.1
    """
    if sys.platform not in ("linux", "darwin"):
        raise InputError(f"{platform.system()} is not supported.", "Use Linux, or WSL on Windows.")
    if platform.machine() not in ("x86_64", "aarch64", "arm64"):
        raise InputError(f"PyTorch has no wheels for {platform.machine()}.", "Use x86-64 or ARM64.")


@app.command()
@with_options(*flags.BISECT, *flags.RANGE, *flags.BUG, *flags.RUN)
def bisect(
    options: Options,
    results: Annotated[
        Path | None, Option(metavar="DIR", help="Let these published results stand for runs.")
    ] = None,
    yes: Yes = False,
    markdown: Markdown = False,
    json: Json = False,
) -> None:
    """Find where a bug appeared and where it was fixed.

    Example: torch-repro bisect bug.py --seen-on 2.4.0
    """
    from harness.api import bisect, repros

    with repros.open_repro(options, PlainProgress()) as intake:
        text.confirm(intake, in_docker=options.backend == "docker", yes=yes or options.dry_run)
        with showing_progress() as progress:
            cells = results or (_RESULTS if _RESULTS.is_dir() else None)
            found = bisect.bisect(intake.repro, options, progress, cells, steer=not results)
    _exit_if_dry_run(options, found.estimate, json)
    if markdown:
        print_lines([md.of_bisection(found)])
    else:
        fields = found.as_json() | {"input": intake.as_json()}
        print_answer(json, fields, text.of_bisection(found, intake.name))
    raise Exit(130 if found.interrupted else _exit_code(found.history.verdicts.values()))


@app.command()
@with_options("torch", "python", "workaround", *flags.BUG, *flags.RUN)
def run(options: Options, yes: Yes = False, markdown: Markdown = False, json: Json = False) -> None:
    """Run a script or a project's command on one release.

    Example: torch-repro run bug.py --torch 1.13.1
    """
    from harness.api import repros, run

    if (options.torch is None) == (options.python is None):
        raise InputError("run needs one of --torch and --python.", "For example: --torch 1.13.1")
    with repros.open_repro(options, PlainProgress()) as intake:
        text.confirm(intake, in_docker=options.backend == "docker", yes=yes)
        with showing_progress() as progress:
            done = run.run(intake.repro, options, progress)
    if markdown:
        print_lines([md.of_run(done)])
    else:
        print_answer(json, done.as_json() | {"input": intake.as_json()}, text.of_run(done))
    raise Exit(_exit_code([done.verdict]))


@app.command()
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
    from harness.api import repros

    with repros.open_report(report, options.requirements, options.cuda_as_cpu) as intake:
        text.confirm(intake, yes=True)
        path = repros.save(intake, out)
    if others := [file.name for file in intake.repro.files[1:]]:
        say(f"It uses {', '.join(others)}, which must lie beside it.")
    saved = f"Saved {path}. Next: torch-repro bisect {shlex.quote(str(path))}"
    print_answer(json, {"path": path, **intake.as_json()}, [saved])


@app.command()
@with_options(*flags.RANGE, "shard", "python", *flags.RUN)
def matrix(
    options: Options,
    results: Results = _RESULTS,
    slurm: Annotated[bool, Option("--slurm", help="Run the releases as a job array.")] = False,
    slurm_option: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="For sbatch, like partition=gpu.")
    ] = None,
    markdown: Markdown = False,
    json: Json = False,
) -> None:
    """Run scripts, or a project's tests, on every release.

    The scripts are those in repros/ by default, and only missing or stale cells are run.

    Example: torch-repro matrix --from 2.14 --shard 1/2
    """
    from harness.api import cluster, matrix, repros, support

    if slurm_option and not slurm:
        raise InputError("--slurm-option needs --slurm.", "Add it.")
    if options.project is not None:
        if slurm or options.python is not None:
            cause = "In a matrix, --slurm and --python take scripts, and no --project."
            raise InputError(cause, "For one interpreter, use `run --project`.")
        with showing_progress() as progress, repros.open_repro(options, progress) as intake:
            found = support.support(intake.repro, options, progress)
        _exit_if_dry_run(options, found.estimate, json)
        print_answer(json, found.as_json(), [md.of_support(found)])
        verdicts = {verdict for row in found.verdicts.values() for verdict in row.values()}
        raise Exit(3 if found.missed or verdicts == {Verdict.CANNOT_RUN} else 0)

    if markdown:
        raise InputError("In a matrix, --markdown needs --project.", "For scripts, see `publish`.")
    with showing_progress() as progress:
        if slurm:
            done = cluster.matrix_on_slurm(options, progress, results, slurm_option or ())
        else:
            done = matrix.matrix(options, progress, results)
    say(*(f"{file} has no script here. Delete it to drop its row." for file in done.orphans))
    _exit_if_dry_run(options, done.estimate, json)
    print_answer(json, done.as_json(), text.of_matrix(done, results))
    raise Exit(0 if all(gap.impossible for gap in done.gaps) else 3)


@app.command()
@with_options("arguments", "index_url")
def plan(
    options: Options,
    results: Results = _RESULTS,
    size: Annotated[int, Option(min=1, help="The most releases in a shard.")] = 8,
    json: Json = False,
) -> None:
    """List the shards that have work, as lines for $GITHUB_OUTPUT."""
    from harness.api import matrix

    with showing_progress() as progress:
        shards = matrix.plan(options, progress, results, size)
    lines = [f"{device}={jsonlib.dumps(names)}" for device, names in shards.items()]
    print_answer(json, dict(shards.items()), lines)


@app.command()
def merge(
    shards: Annotated[list[Path] | None, Argument(metavar="DIR...", help="Results to add.")] = None,
    results: Results = _RESULTS,
    json: Json = False,
) -> None:
    """Join results, and list the changed verdicts as Markdown."""
    from harness.api import publish

    changes, outdated = publish.merge(shards or (), results)
    say(*(f"Cells from an older script of {name} were left out." for name in outdated))
    fields = {"changes": [asdict(change) for change in changes], "outdated": outdated}
    print_answer(json, fields, [changes_page(changes)])


@app.command()
def publish(
    out: Annotated[Path, Option(metavar="DIR", help="Where to write the site.")],
    results: Results = _RESULTS,
    readme: Annotated[Path | None, Option(metavar="FILE", help="Update its short table.")] = None,
    json: Json = False,
) -> None:
    """Write the table as a static site, JSON and Markdown.

    Example: torch-repro publish --out site
    """
    from harness.api import publish

    count = publish.publish(results, out, readme)
    done = f"Published {count} repros: open {out / 'index.html'}"
    print_answer(json, {"repros": count, "out": out}, [done])


@app.command()
@with_options("base_image", "index_url")
def doctor(options: Options, json: Json = False) -> None:
    """Show what this machine can do, and how to get what it lacks."""
    from harness.api import doctor

    checks = doctor.doctor(options)
    fields = [check._asdict() | {"ok": not check.remedy} for check in checks]
    print_answer(json, {"checks": fields}, text.of_checks(checks))


@cache_app.command()
def info(json: Json = False) -> None:
    """Show where the cache is, its size, and what it holds."""
    from harness.session import open_cache

    cache = open_cache()
    lines = text.of_cache(cache, "Most recently used first; they may share files:")
    print_answer(json, cache.as_json(), lines)


@cache_app.command()
def prune(
    keep: Annotated[str, Option(metavar="SIZE", help="Keep this much of the most recent.")] = "0",
    outcomes: Annotated[bool, Option("--outcomes", help="Forget stored outcomes too.")] = False,
    json: Json = False,
) -> None:
    """Remove the environments and images that are not in use. Outcomes stay."""
    from harness.session import open_cache

    cache = open_cache()
    freed = cache.prune(parse_size(keep, "--keep"), outcomes)
    kept = text.of_cache(cache, "Kept, since they are recent, in use, or on another engine:")
    lines = [f"Freed {format_size(freed)}.", *kept]
    print_answer(json, cache.as_json() | {"freed_bytes": freed}, lines)


@images_app.command("list")
def list_images(json: Json = False) -> None:
    """Show the pins, and the images that have been built."""
    from harness.api import images

    listing = images.list_images()
    print_answer(json, listing, text.of_images(listing))


@images_app.command()
@with_options(*flags.INSTALL, "requirements")
def build(
    options: Options,
    releases: Annotated[list[str] | None, Argument(help="Like 1.12.0 or 1.12.0+cu116.")] = None,
    every_pin: Annotated[bool, Option("--all", help="Build every line of the pins.")] = False,
    json: Json = False,
) -> None:
    """Build images now. Otherwise each is built when a script first needs it.

    Example: torch-repro images build 1.11.0+cu113 --with apex
    """
    from harness.api import images

    with showing_progress() as progress:
        built = images.build_images(releases or (), every_pin, options, progress)
    lines = [f"{image['image']}: {image['tag'] or image['error']}" for image in built]
    print_answer(json, {"images": built}, lines)
    raise Exit(3 if any(image["error"] for image in built) else 0)


def _exit_if_dry_run(options: Options, estimate: Estimate, json: bool) -> None:
    if options.dry_run:
        fields = asdict(estimate) | {"fits_cache": estimate.fits_cache}
        print_answer(json, {"estimate": fields}, [str(estimate)])
        raise Exit


def _exit_code(verdicts: Collection[Verdict]) -> int:
    if Verdict.REPRODUCED in verdicts:
        return 0
    return 1 if Verdict.PASSED in verdicts else 3
