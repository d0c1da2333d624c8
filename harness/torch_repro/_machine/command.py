"""`doctor`, `cache` and `images`: what this machine has."""

from typing import Annotated

from typer import Argument, Exit, Option

from torch_repro._cli import flags
from torch_repro._cli.app import Program, Topic, app
from torch_repro._cli.flags import Json, with_options
from torch_repro._cli.terminal import print_answer, showing_progress
from torch_repro._common.text import format_size, parse_size
from torch_repro._machine import render
from torch_repro._script.options import Options

cache_app = Program(help="Show or shrink what is kept on disk.")
images_app = Program(help="List or build the Docker images.")
app.add_typer(cache_app, name="cache", rich_help_panel=Topic.MACHINE)
app.add_typer(images_app, name="images", rich_help_panel=Topic.MACHINE)


@app.command(rich_help_panel=Topic.MACHINE)
@with_options("base_image", "index_url")
def doctor(options: Options, json: Json = False) -> None:
    """Show what this machine can do, and how to get what it lacks."""
    from torch_repro._machine import doctor

    checks = doctor.doctor(options)
    fields = [check._asdict() | {"ok": not check.remedy} for check in checks]
    print_answer(json, {"checks": fields}, render.of_checks(checks))


@cache_app.command()
def info(json: Json = False) -> None:
    """Show where the cache is, its size, and what it holds."""
    from torch_repro._runner.session import open_cache

    cache = open_cache()
    lines = render.of_cache(cache, "Most recently used first; they may share files:")
    print_answer(json, cache.as_json(), lines)


@cache_app.command()
def prune(
    keep: Annotated[str, Option(metavar="SIZE", help="Keep this much of the most recent.")] = "0",
    outcomes: Annotated[bool, Option("--outcomes", help="Forget stored outcomes too.")] = False,
    json: Json = False,
) -> None:
    """Remove the environments and images that are not in use. Outcomes stay."""
    from torch_repro._runner.session import open_cache

    cache = open_cache()
    freed = cache.prune(parse_size(keep, "--keep"), outcomes)
    kept = render.of_cache(cache, "Kept, since they are recent, in use, or on another engine:")
    lines = [f"Freed {format_size(freed)}.", *kept]
    print_answer(json, cache.as_json() | {"freed_bytes": freed}, lines)


@images_app.command("list")
def list_images(json: Json = False) -> None:
    """Show the pins, and the images that have been built."""
    from torch_repro._machine import images

    listing = images.list_images()
    print_answer(json, listing, render.of_images(listing))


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
    from torch_repro._machine import images

    with showing_progress() as progress:
        built = images.build_images(releases or (), every_pin, options, progress)
    lines = [f"{image['image']}: {image['tag'] or image['error']}" for image in built]
    print_answer(json, {"images": built}, lines)
    raise Exit(3 if any(image["error"] for image in built) else 0)
