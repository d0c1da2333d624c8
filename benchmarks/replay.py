import json
import statistics
from collections.abc import Iterator, Mapping
from pathlib import Path

from packaging.version import Version

from torch_repro._bisect.search import plan
from torch_repro._common.progress import Progress
from torch_repro._common.threads import in_parallel
from torch_repro._install.costs import CostModel
from torch_repro._results.folder import ResultsFolder
from torch_repro._results.table import make_table
from torch_repro._runner.session import Session
from torch_repro._script.options import Options
from torch_repro._script.repro import Needs
from torch_repro._verdict.history import History
from torch_repro._verdict.outcome import PASS, Ending, Outcome

Case = tuple[str, Version, dict[Version, Outcome]]
"""A name, a hint, and the outcome on every release."""


def replay(cases: Path = Path("tests/data/histories.json"), results: Path | None = None) -> None:
    """Count installs and bytes on known histories: the cases, or else a folder of results.

    Sizes are the index's, for each release's real files. No wheel is downloaded.
    """
    session = Session(Options(device="cpu", backend="venv", whole=True), Progress())
    releases = session.releases
    costs = CostModel(session.costs(releases).sizes)
    resolve = session.installer.resolver.resolve
    resolutions = in_parallel(lambda r: resolve(session.spec(r, Needs())), releases, 2)
    known = list(_of_results(results) if results else _of_cases(cases, releases))
    for hinted in (True, False):
        print("\nWith a hint" if hinted else "\nWithout a hint")
        rows = []
        for name, hint, truth in known:
            installed = _play(History(list(truth), hint=hint if hinted else None), truth, costs)
            files = {file for release in installed for file in resolutions[release].files}
            rows.append((len(installed), sum(file.size for file in files) / 1e9))
            print(_row(name, *rows[-1]))
        print(_row("mean", *map(statistics.mean, zip(*rows, strict=True))))


def _row(name: str, installs: float, gigabytes: float) -> str:
    return f"  {name:<32}{installs:5.1f} installs{gigabytes:6.1f} GB"


def _play(history: History, truth: Mapping[Version, Outcome], costs: CostModel) -> list[Version]:
    """The releases that a search installs, working on one at a time."""
    while runs := plan(history, False, costs.after_installing(history.trials).of_run):
        release = next(iter(runs))
        history = history.record(release, truth[release])
    return list(history.trials)


def _of_cases(path: Path, releases: list[Version]) -> Iterator[Case]:
    def outcome(text: str) -> Outcome:
        name, _, message = text.partition(": ")
        ending = Ending.SIGNALLED if text.startswith("SIG") else Ending.RAISED
        return PASS if text == "passes" else Outcome(ending, name, message, in_script=True)

    for name, case in json.loads(path.read_text()).items():
        truth = {
            release: outcome(span["outcome"])
            for span in case["history"]
            for release in releases
            if Version(span["from"]) <= release <= Version(span["to"])
        }
        yield name, Version(case["seen_on"]), truth


def _of_results(path: Path) -> Iterator[Case]:
    for row in make_table(ResultsFolder(path).read_existing()).rows:
        if (history := row.devices["CPU"].history).reference:
            yield row.name, history.reference, history.outcomes
