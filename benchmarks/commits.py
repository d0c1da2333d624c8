"""Check the commit that `explain` names against the changelogs of real libraries.

Usage: python benchmarks/commits.py [--clones DIR] [PULL_REQUEST ...]
"""

import argparse
import resource
import tempfile
import tomllib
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
    """Explain once without the history, so that the second time adds only the commit."""
    header = f'# /// script\n# dependencies = ["{case["package"]}"]\n# ///\n'
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "bug.py")
        script.write_text(header + case["script"])

        def explain(source: str | None) -> torch_repro.Explanation:
            releases = case["good"], case["bad"]
            return torch_repro.explain(
                script, *releases, package=case["package"], torch=TORCH, source=source, jobs=1
            )

        try:
            explain("none")
            start = cpu_seconds()
            answer = explain(source)
        except torch_repro.ReproError as error:
            return f"no boundary: {error}"
    verdict = "no commit"
    if answer.commits:
        first = answer.commits[0]
        is_right = case["pull_request"] in (first.pull_request, first.original_pull_request)
        is_right |= first.title == case.get("title")
        verdict = f"{'right' if is_right else 'WRONG'}, {'proven' if first.proven else 'unproven'}"
    return f"{verdict}, {cpu_seconds() - start:.1f} CPU s\n  {answer.summary} {answer.notes}"


def cpu_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


if __name__ == "__main__":
    main()
