"""The command `upgrade`."""

from enum import StrEnum
from typing import Annotated

from msgspec import structs
from typer import Exit, Option

from torch_repro._answer.github import add_annotations, add_to_step_summary
from torch_repro._cli import flags
from torch_repro._cli.app import Topic, app, exit_if_dry_run
from torch_repro._cli.flags import Annotations, Json, Markdown, with_options
from torch_repro._cli.terminal import show, showing_progress, words_after_dashes
from torch_repro._script.options import Options

_From = flags.release("--from", "The release that you have: by default your pin, or your torch.")
_To = flags.release("--to", "The release that you want: by default the newest.")
_DEPENDENCIES = "Also read the installed packages that the code imports."
_TRACK = "Also compare this. Repeatable."


class Tracked(StrEnum):
    TIME = "time"
    MEMORY = "memory"


@app.command(rich_help_panel=Topic.UPGRADE)
@with_options("dry_run", *flags.RUN)
def upgrade(
    options: Options,
    before: _From = None,  # type: ignore[valid-type]
    after: _To = None,  # type: ignore[valid-type]
    dependencies: Annotated[bool, Option("--dependencies", help=_DEPENDENCIES)] = False,
    track: Annotated[list[Tracked] | None, Option(help=_TRACK)] = None,
    annotations: Annotations = None,
    markdown: Markdown = False,
    json: Json = False,
) -> None:
    """Find what a newer torch does to your code, with each line and release.

    \b
    Example: torch-repro upgrade --project .
             torch-repro upgrade train.py --from 2.5.1 --to 2.10.0
             torch-repro upgrade --project . --extra test -- pytest
    """
    from torch_repro._upgrade.answer import annotations_of, blocks
    from torch_repro._upgrade.upgrade import look_ahead

    options = structs.replace(options, oldest=before, newest=after)
    if options.project is None and _has_only_a_command(options):
        options = structs.replace(options, project=".")
    with showing_progress() as progress:
        report = look_ahead(options, progress, dependencies, [each.value for each in track or ()])
    if report.estimate:
        exit_if_dry_run(options, report.estimate, json)
    answer, public = report.answer(), report.answer(is_public=True)
    show(answer, blocks(public if markdown else answer, markdown), json=json, markdown=markdown)
    add_to_step_summary(blocks(public, is_comment=True))
    if annotations:
        add_annotations(annotations, annotations_of(public), report.root)
    if answer.breaks:
        raise Exit(1)
    raise Exit(0 if answer.complete else 3)


def _has_only_a_command(options: Options) -> bool:
    """As in `upgrade -- pytest`, which means the project in this folder."""
    words = tuple(words_after_dashes())
    return bool(words) and words == options.arguments and not words[0].endswith(".py")
