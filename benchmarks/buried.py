import ast
import json
import os
import tempfile
import textwrap
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from packaging.version import Version
from typer import Argument

import torch_repro
from torch_repro._common.errors import ReproError
from torch_repro._common.progress import Progress
from torch_repro._reduce.reduce import reduce_repro
from torch_repro._reduce.tree import count_lines
from torch_repro._script.header import split_header
from torch_repro._script.options import Options
from torch_repro._script.repro import load_repro

TRAINING = Path("examples/train.py")
_SPARE_LINES = 5


def buried(names: Annotated[list[str] | None, Argument()] = None) -> None:
    """Bury repros in a training script, bisect and reduce that, and bisect the result."""
    names = names or list(json.loads(Path("tests/data/histories.json").read_text()))
    windows = {row.name: row.windows for row in torch_repro.read_results() if row.lane == "CPU"}
    results = []
    for name in names:
        window = windows[name][-1]
        if window.last_good or window.fixed_in:
            try:
                results.append(_comes_back(name, window))
            except ReproError as error:
                print(f"{name}: {error}", flush=True)
                results.append(False)
    print(f"{sum(results)} of {len(results)} came back")


def bury(name: str) -> str:
    """The repro's statements, spread evenly among those of a training run that passes."""
    training = TRAINING.read_text().replace("np.mean(scores)", "float(np.mean(scores))")
    main = next(node for node in ast.parse(training).body if getattr(node, "name", "") == "main")
    assert isinstance(main, ast.FunctionDef)
    code = _code_of(name)
    own = ast.parse(code).body
    lines = training.splitlines(keepends=True)
    for number, statement in reversed(list(enumerate(own))):
        place = main.body[(number + 1) * len(main.body) // len(own) - 1].lineno - 1
        text = "".join(code.splitlines(keepends=True)[statement.lineno - 1 : statement.end_lineno])
        lines.insert(place, textwrap.indent(text, "    "))
    return "".join(lines).replace("    import torch\n", "")


@contextmanager
def timed(label: str) -> Iterator[None]:
    start, before = time.monotonic(), sum(os.times()[:4])
    yield
    seconds, cpu = time.monotonic() - start, sum(os.times()[:4]) - before
    print(
        f"{label}: {seconds:.0f} s, {cpu:.0f} s of CPU, load {os.getloadavg()[0]:.1f}", flush=True
    )


def boundary(window: torch_repro.Window) -> tuple[Version, Version]:
    """A bad release, and the good one next to it."""
    if window.last_good:
        return Version(window.first_bad), Version(window.last_good)
    return Version(window.last_bad), Version(str(window.fixed_in))


def _code_of(name: str) -> str:
    return split_header(Path(f"repros/{name}.py").read_text())[1]


def _comes_back(name: str, window: torch_repro.Window) -> bool:
    bad, good = boundary(window)
    with tempfile.TemporaryDirectory() as folder:
        (script := Path(folder, "train.py")).write_text(bury(name))
        ends = [release for release in vars(window).values() if release]
        torch_repro.bisect(script, releases=ends, exhaustive=True, device="cpu")
        with timed(name):
            found = reduce_repro(load_repro(script), Options(device="cpu"), Progress(), bad, good)
        print(textwrap.indent(found.code, "    "), *found.notes, flush=True)
        script.write_text(found.script)
        answer = torch_repro.bisect(script, releases=ends, exhaustive=True, device="cpu")
    own, is_same = count_lines(_code_of(name)), answer.windows == [window]
    print(
        f"  {found.lines_before} lines to {found.lines_after} (its own: {own})",
        f"in {found.runs} runs;",
        "the same window" if is_same else f"ANOTHER window: {answer.summary}",
        flush=True,
    )
    return is_same and found.lines_after <= own + _SPARE_LINES
