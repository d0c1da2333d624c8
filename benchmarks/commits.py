"""Check the commit that `explain` names against the changelogs of real libraries.

Usage: python benchmarks/commits.py [--clones DIR] [PULL_REQUEST ...]
"""

import argparse
import resource
import tempfile
import time
import tomllib
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch_repro

CASES = Path(__file__).with_suffix(".toml")
TORCH = "2.4.1"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clones", type=Path, help="a folder with a clone named for each package")
    parser.add_argument("numbers", type=int, nargs="*", help="run only these cases")
    given = parser.parse_args()
    for case in tomllib.loads(CASES.read_text())["case"]:
        if not given.numbers or case["pull_request"] in given.numbers:
            source = (given.clones / case["package"]).absolute().as_uri() if given.clones else None
            print(case["package"], case["pull_request"], try_case(case, source), flush=True)


def try_case(case: dict[str, Any], source: str | None) -> str:
    header = f'# /// script\n# dependencies = ["{case["package"]}"]\n# ///\n'
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "bug.py")  # no run of it is stored yet
        script.write_text(f"{header}{case['script']}'{uuid.uuid4()}'\n")
        releases = case["good"], case["bad"]
        explain = partial(
            torch_repro.explain, script, *releases, package=case["package"], torch=TORCH
        )
        try:
            explain(source="none")
            answer, cost = with_history(explain, source)
        except torch_repro.ReproError as error:
            return f"no boundary: {error}"
    verdict = "no commit"
    if answer.commits:
        first = answer.commits[0]
        is_right = case["pull_request"] in (first.pull_request, first.original_pull_request)
        is_right |= first.title == case.get("title")
        verdict = f"{'right' if is_right else 'WRONG'}, {'proven' if first.proven else 'unproven'}"
    return f"{verdict}, {cost}\n  {answer.summary} {answer.notes}"


def with_history(
    explain: Callable[..., torch_repro.Explanation], source: str | None
) -> tuple[torch_repro.Explanation, str]:
    """Return the answer, and what the commit adds to an answer whose runs are stored."""
    clocks = [(time.monotonic(), cpu_seconds())]
    for each in ("none", source):
        answer = explain(source=each)
        clocks.append((time.monotonic(), cpu_seconds()))
    wall, cpu = (
        (end - middle) - (middle - start) for start, middle, end in zip(*clocks, strict=True)
    )
    return answer, f"the commit added {wall:.1f} s and {cpu:.1f} CPU s"


def cpu_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


if __name__ == "__main__":
    main()
