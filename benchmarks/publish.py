import tempfile
import time
from dataclasses import replace
from itertools import cycle
from pathlib import Path

from torch_repro._results.folder import ResultsFolder
from torch_repro._table import publish as api


def publish(repros: int = 500, results: Path = Path("results"), out: Path | None = None) -> None:
    """How long a large table takes to publish. Its rows are copies of the real ones."""
    real = ResultsFolder(results).read_existing()
    files = cycle(file for file in real.repros.values() if file.cells)
    large = replace(real, repros={f"copy_{number:03}": next(files) for number in range(repros)})
    with tempfile.TemporaryDirectory() as folder:
        ResultsFolder(Path(folder, "results")).merge([large])
        start = time.monotonic()
        api.publish(Path(folder, "results"), out or Path(folder, "site"))
        seconds = time.monotonic() - start
    cells = sum(len(file.cells) for file in large.repros.values())
    print(f"{repros} repros, {len(real.releases)} releases, {cells} cells: {seconds:.1f} s")
