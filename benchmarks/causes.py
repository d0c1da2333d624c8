import json
import os
import tomllib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Annotated, Any

from packaging.version import Version
from typer import Argument

import torch_repro
from torch_repro._common.errors import ReproError
from torch_repro._explain.answer import culprits

LABELS = Path("benchmarks/causes.toml")
_COMPILING = ("compile_", "export_", "inductor_")


def causes(record: Path, names: Annotated[list[str] | None, Argument()] = None) -> None:
    """Explain the table's boundaries within 2.x on the CPU, and score what each answer names.

    The folder RECORD keeps each answer, so the same command resumes. NAMES are rows, or boundaries
    such as plateau_verbose:2.6.0:2.7.0.
    """
    record.mkdir(parents=True, exist_ok=True)
    every = sorted(_boundaries())
    Random(0).shuffle(every)  # so that a run that is stopped early is a fair sample
    every.sort(key=lambda boundary: boundary.startswith(_COMPILING))
    for boundary in every if names is None else [b for n in names for b in every if n in b]:
        if not (file := record / f"{boundary}.json").exists():
            file.write_text(json.dumps(_explain(*boundary.split(":")), indent=1))
    labels = tomllib.loads(LABELS.read_text())
    scores: Counter[str] = Counter()
    for boundary in every:
        if (file := record / f"{boundary}.json").exists():
            answer = json.loads(file.read_text())
            scores[score := _score(answer, labels.get(boundary))] += 1
            print(f"{boundary}: {score}, {answer['cpu_seconds']} s of CPU\n  {answer['summary']}")
    print(f"{scores.total()} of {len(every)} boundaries ran: {dict(scores)}")


def _boundaries() -> Iterator[str]:
    """Each is a row's name, its good release and its bad one."""
    for row in torch_repro.read_results():
        for window in row.windows if row.lane == "CPU" else ():
            for good, bad in (
                (window.last_good, window.first_bad),
                (window.fixed_in, window.last_bad),
            ):
                if good and min(Version(good), Version(bad)).major == 2:
                    yield f"{row.name}:{good}:{bad}"


def _explain(name: str, good: str, bad: str) -> dict[str, Any]:
    before = sum(os.times()[:4])
    try:
        found = torch_repro.explain(f"repros/{name}.py", good, bad, device="cpu", jobs=1)
    except ReproError as error:
        answer: dict[str, Any] = {"claim": "no answer", "summary": str(error)}
    else:
        curing = culprits(found.functions)
        answer = {
            "claim": "proof" if found.proven else "cannot tell" if found.cannot_tell else "suspect",
            "summary": found.summary,
            "named": [f"{f.name} in {Path(f.file).name}" for f in curing]
            or [f"{f.name} in {Path(f.file).name}" for f in found.native[:1]],
            "diffs": [function.diff for function in curing],
            "native": [f"{function}: {function.evidence}" for function in found.native],
        }
    return answer | {"cpu_seconds": round(sum(os.times()[:4]) - before)}


def _score(answer: dict[str, Any], right: list[str] | None) -> str:
    """An answer is right if it names one of the functions that the label allows."""
    claim: str = answer["claim"]
    if claim not in ("proof", "suspect"):
        return claim
    if right is None:
        return f"{claim} with no label"
    return f"{'right' if set(answer['named']) & set(right) else 'wrong'} {claim}"
