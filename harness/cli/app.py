"""The commands. Each imports its job when it is called, so that --help starts quickly."""

import platform
import sys
from collections.abc import Collection
from typing import Annotated

from typer import Exit, Option, Typer

from harness.cli import options as o
from harness.cli.terminal import print_json, print_lines
from harness.core.errors import InputError
from harness.core.sizes import parse_size
from harness.core.verdict import Verdict
from harness.core.versions import parse_version

app = Typer(no_args_is_help=True, pretty_exceptions_enable=False)
cache_app = Typer(no_args_is_help=True, help="Show or shrink what is kept on disk.")
app.add_typer(cache_app, name="cache")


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
def bisect(
    script: o.Script,
    low: o.From = None,
    high: o.To = None,
    seen_on: Annotated[str | None, Option(metavar="V", help="A release that has the bug.")] = None,
    expect: o.Expect = None,
    exhaustive: Annotated[bool, Option("--exhaustive", help="Run every release.")] = False,
    device: o.Device = o.DeviceChoice.AUTO,
    backend: o.Backend = o.BackendChoice.AUTO,
    requirements: o.With = None,
    timeout: o.Timeout = 300,
    memory: o.Memory = None,
    index_url: o.IndexUrl = None,
    refresh: o.Refresh = False,
    json: o.Json = False,
) -> None:
    """Find where a script's bug appeared and where it was fixed.

    Example: torch-repro bisect bug.py --seen-on 2.4.0
    """
    from harness.cli import fields, report
    from harness.cli.progress import showing_progress
    from harness.core.repro import load_repro
    from harness.jobs.bisect import Question, bisect

    repro = load_repro(script, requirements or ())
    bounds = o.version(low, "--from"), o.version(high, "--to")
    question = Question(*bounds, o.version(seen_on, "--seen-on"), expect, exhaustive)
    settings = o.settings(device, backend, timeout, memory, index_url, refresh)
    with showing_progress() as progress:
        finding = bisect(repro, question, settings, progress)
    if json:
        print_json(fields.of_finding(finding))
    else:
        print_lines(report.of_finding(finding))
    raise Exit(130 if finding.interrupted else _exit_code(finding.history.verdicts.values()))


@app.command()
def run(
    script: o.Script,
    torch: Annotated[str | None, Option(metavar="V", help="The release to run on.")] = None,
    python: Annotated[
        str | None, Option(metavar="PATH", help="An interpreter with torch, used as it is.")
    ] = None,
    expect: o.Expect = None,
    device: o.Device = o.DeviceChoice.AUTO,
    backend: o.Backend = o.BackendChoice.AUTO,
    requirements: o.With = None,
    timeout: o.Timeout = 300,
    memory: o.Memory = None,
    index_url: o.IndexUrl = None,
    refresh: o.Refresh = False,
    json: o.Json = False,
) -> None:
    """Run a script on one release.

    Example: torch-repro run bug.py --torch 1.13.1
    """
    from harness.cli import fields, report
    from harness.cli.progress import showing_progress
    from harness.core.repro import load_repro
    from harness.jobs.run import run_on_interpreter, run_on_release

    repro = load_repro(script, requirements or ())
    settings = o.settings(device, backend, timeout, memory, index_url, refresh)
    if torch is not None and python is None:
        with showing_progress() as progress:
            done = run_on_release(
                repro, parse_version(torch, "--torch"), expect, settings, progress
            )
    elif python is not None and torch is None:
        if requirements or settings.backend:
            raise InputError(
                "--python uses an interpreter as it is, so --with and --backend do not apply.",
                "Leave them out, or use --torch.",
            )
        done = run_on_interpreter(repro, python, expect, settings)
    else:
        raise InputError("run needs one of --torch and --python.", "For example: --torch 1.13.1")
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
    from harness.cli.cache import show_cache
    from harness.store.cache import Cache

    show_cache(Cache.from_environment(), json)


@cache_app.command()
def prune(
    keep: Annotated[
        str, Option(metavar="SIZE", help="Keep this much of what was used most recently.")
    ] = "0",
    outcomes: Annotated[bool, Option("--outcomes", help="Forget stored outcomes too.")] = False,
    json: o.Json = False,
) -> None:
    """Remove the environments that are not in use. Outcomes stay."""
    from harness.cli.cache import show_cache
    from harness.store.cache import Cache

    cache = Cache.from_environment()
    before = cache.size()
    cache.trim(min(parse_size(keep, "--keep"), cache.cap))
    if outcomes:
        cache.forget()
    show_cache(cache, json, freed=before - cache.size())
