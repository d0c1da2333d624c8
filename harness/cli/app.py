"""The commands. Each imports its job when it is called, so that --help starts quickly."""

import platform
import sys
from dataclasses import asdict, replace
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from harness.cli import answers, intake, table
from harness.cli import options as o
from harness.cli.terminal import print_json, print_lines
from harness.core.errors import InputError
from harness.core.text import parse_size
from harness.jobs.settings import Settings

# Rich would add a tenth of a second to --help.
app = Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
cache_app = Typer(no_args_is_help=True, help="Show or shrink what is kept on disk.")
images_app = Typer(no_args_is_help=True, help="List or build the Docker images.")
app.add_typer(answers.app)
app.add_typer(intake.app)
app.add_typer(table.app)
app.add_typer(cache_app, name="cache")
app.add_typer(images_app, name="images")


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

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
        raise InputError(
            f"{platform.system()} is not supported.", "Use Linux; on Windows, run this in WSL."
        )
    if platform.machine() not in ("x86_64", "aarch64", "arm64"):
        raise InputError(
            f"PyTorch has no wheels for {platform.machine()}.", "Use an x86-64 or ARM64 machine."
        )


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
@o.with_settings("device", "cuda", "base_image", "index_url", "refresh", "verbose")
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
