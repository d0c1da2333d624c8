"""The commands that fill and publish the table: matrix, survey, plan, merge and publish."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from torch_repro._cli import flags
from torch_repro._cli.app import Topic, app, exit_if_dry_run
from torch_repro._cli.flags import RESULTS, Json, Markdown, Results, with_options
from torch_repro._cli.terminal import say, show, showing_progress
from torch_repro._common.errors import InputError
from torch_repro._script.options import Options

_SITE_URL = "Where the site will be served. The sitemap needs it."
_REPOSITORY = "The repository that pages link to; on GitHub Actions, by default its own."


@app.command(rich_help_panel=Topic.TABLE)
@with_options(*flags.RANGE, "shard", "python", *flags.RUN)
def matrix(
    options: Options,
    results: Results = RESULTS,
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
    from torch_repro._support.command import matrix_of_project
    from torch_repro._table import cluster, matrix
    from torch_repro._table.answer import matrix_blocks

    if slurm_option and not slurm:
        raise InputError("--slurm-option needs --slurm.", "Add it.")
    if options.project is not None:
        if slurm or options.python is not None:
            cause = "In a matrix, --slurm and --python take scripts, and no --project."
            raise InputError(cause, "For one interpreter, use `run --project`.")
        matrix_of_project(options, markdown, json)

    if markdown:
        raise InputError("In a matrix, --markdown needs --project.", "For scripts, see `publish`.")
    with showing_progress() as progress:
        if slurm:
            answer, estimate = cluster.matrix_on_slurm(
                options, progress, results, slurm_option or ()
            )
        else:
            answer, estimate = matrix.matrix(options, progress, results)
    say(*(f"{file} has no script here. Delete it to drop its row." for file in answer.orphans))
    exit_if_dry_run(options, estimate, json)
    show(answer, matrix_blocks(answer, results), json=json)
    raise Exit(0 if all(gap.impossible for gap in answer.gaps) else 3)


@app.command(rich_help_panel=Topic.TABLE)
@with_options(*flags.RANGE, "yes", "max_download", "index_url", "refresh", "verbose", "timeout")
def survey(options: Options, results: Results = RESULTS, json: Json = False) -> None:
    """Add the releases that the record of torch's API lacks, by importing them.

    Example: torch-repro survey --from 2.16
    """
    from torch_repro._table import survey
    from torch_repro._table.answer import survey_blocks

    with showing_progress() as progress:
        answer, estimate = survey.survey(options, progress, results)
    exit_if_dry_run(options, estimate, json)
    show(answer, survey_blocks(answer, results), json=json)
    raise Exit(0 if all(gap.impossible for gap in answer.gaps) else 3)


@app.command(rich_help_panel=Topic.TABLE)
@with_options("arguments", "index_url")
def plan(
    options: Options,
    results: Results = RESULTS,
    size: Annotated[int, Option(min=1, help="The most releases in a shard.")] = 8,
    json: Json = False,
) -> None:
    """List the shards that have work, as lines for $GITHUB_OUTPUT."""
    from torch_repro._table import matrix
    from torch_repro._table.answer import plan_blocks

    with showing_progress() as progress:
        answer = matrix.plan(options, progress, results, size)
    show(answer, plan_blocks(answer), json=json)


@app.command(rich_help_panel=Topic.TABLE)
def merge(
    shards: Annotated[list[Path] | None, Argument(metavar="DIR...", help="Results to add.")] = None,
    results: Results = RESULTS,
    json: Json = False,
) -> None:
    """Join results, and list the changed verdicts as Markdown."""
    from torch_repro._table import publish
    from torch_repro._table.answer import merge_blocks

    answer = publish.merge(shards or (), results)
    say(*(f"Cells from an older script of {name} were left out." for name in answer.outdated))
    show(answer, merge_blocks(answer), json=json, markdown=True)


@app.command(rich_help_panel=Topic.TABLE)
def publish(
    out: Annotated[Path, Option(metavar="DIR", help="Where to write the site.")],
    results: Results = RESULTS,
    readme: Annotated[Path | None, Option(metavar="FILE", help="Update its short table.")] = None,
    site_url: Annotated[str, Option(metavar="URL", help=_SITE_URL)] = "",
    repository: Annotated[str, Option(metavar="URL", help=_REPOSITORY)] = "",
    json: Json = False,
) -> None:
    """Write the table as a static site, JSON and Markdown.

    Example: torch-repro publish --out site
    """
    from torch_repro._table import publish
    from torch_repro._table.answer import publication_blocks

    on_github = [os.environ.get(name, "") for name in ("GITHUB_SERVER_URL", "GITHUB_REPOSITORY")]
    if not repository and all(on_github):
        repository = "/".join(on_github)
    answer = publish.publish(results, out, readme, site_url, repository)
    if not site_url:
        say("For a sitemap, add --site-url.")
    if not repository:
        say("For a link to the repository on each page, add --repository.")
    show(answer, publication_blocks(answer), json=json)
