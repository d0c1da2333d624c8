"""How often `reduce` gets from a library's failing command to a script that needs only torch.

Each of the table's scripts becomes a function of a library, which a project's command calls. The
script that is found is proven on both releases, but not cut.
"""

import ast
import json
import tempfile
from itertools import pairwise
from pathlib import Path

from packaging.version import Version

from torch_repro._common.errors import ReproError
from torch_repro._common.progress import Progress
from torch_repro._intake.opening import open_repro
from torch_repro._reduce.extract import Extractor
from torch_repro._reduce.reduce import BUDGET_SECONDS, run_original
from torch_repro._reduce.reducer import Budget
from torch_repro._runner.session import Session
from torch_repro._script.options import Options

ROOT = Path(__file__).parent.parent


def boundary(name: str) -> tuple[Version, Version] | None:
    """Return the bad and the good release of a row's last boundary within 2.x, on the CPU."""
    row, *lines = map(json.loads, (ROOT / f"results/{name}.jsonl").read_text().splitlines())
    own = [cell for cell in lines if (cell.get("device"), cell.get("hash")) == ("cpu", row["hash"])]
    cells = {Version(cell["torch"]): cell.get("status") == 0 for cell in own}
    releases = sorted(release for release in cells if release.major == 2)
    changes = [(old, new) for old, new in pairwise(releases) if cells[old] != cells[new]]
    return next((pair[::-1] if cells[pair[0]] else pair for pair in reversed(changes)), None)


def as_library(source: str) -> str:
    """Keep the imports and classes at the top, and move the rest into `run`."""
    body = ast.parse(source).body
    top = [s for s in body if isinstance(s, ast.Import | ast.ImportFrom | ast.ClassDef)]
    module = ast.parse("def run(): pass")
    vars(module.body[0])["body"] = [statement for statement in body if statement not in top]
    module.body[:0] = top
    return ast.unparse(module)


def _extract(name: str, bad: Version, good: Version) -> str:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "library.py").write_text(as_library((ROOT / f"repros/{name}.py").read_text()))
        Path(folder, "check.py").write_text("import library\nlibrary.run()\n")
        options = Options(project=folder, arguments=("python", "check.py"), device="cpu", jobs=1)
        with open_repro(options, Progress()) as intake, Session(options, Progress()) as session:
            original = run_original(session, intake.repro, bad, good)
            extractor = Extractor(session, original, Budget(BUDGET_SECONDS))
            replay = extractor.extract()
    if not replay:
        return extractor.how_far()
    return f"{len(replay.code.splitlines())} lines after {extractor.runs} runs\n{replay.code}"


def extraction(rows: list[str]) -> None:
    """Wrap these scripts of repros/ in a library, and extract a script with torch alone."""
    for name in rows:
        releases = boundary(name)
        try:
            found = _extract(name, *releases) if releases else "It has no boundary within 2.x."
        except ReproError as error:
            found = str(error)
        print(f"## {name}, {' '.join(map(str, releases or ()))}: {found}", flush=True)
