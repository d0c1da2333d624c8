import json
import statistics
from collections.abc import Iterator, Mapping
from pathlib import Path

from packaging.version import Version

from harness.backends.scouts import Scouts
from harness.core.costs import Costs
from harness.core.history import History
from harness.core.odds import Outlook
from harness.core.outcome import PASS, Ending, Outcome
from harness.core.progress import Progress
from harness.core.repro import Needs
from harness.core.search import plan
from harness.core.work import in_parallel
from harness.jobs.runner import Runner
from harness.jobs.scouting import scout_cost
from harness.jobs.settings import Settings
from harness.results.cell import CPU
from harness.results.folder import Folder
from harness.results.table import make_table

Case = tuple[str, Version, dict[Version, Outcome]]
"""A name, a hint, and the outcome on every release."""


def replay(cases: Path = Path("tests/data/histories.json"), results: Path | None = None) -> None:
    """Count installs and bytes on known histories: the cases, or else a folder of results.

    Sizes are the index's, for each release's real files. No wheel is downloaded.
    """
    runner = Runner(Settings("cpu", "venv"), Progress())
    releases, scouts = runner.releases, Scouts(runner.supply)
    weights = runner.costs(releases).weights
    recipes = in_parallel(lambda r: runner.backend.recipe(r, None, Needs(), False), releases, 2)
    known = list(_of_results(results) if results else _of_cases(cases, releases))
    for hinted, scouting in ((True, True), (True, False), (False, True), (False, False)):
        print(f"\n{'hint' if hinted else 'no hint'}, {'scouts' if scouting else 'no scouts'}")
        rows = []
        for name, hint, truth in known:
            start = History(list(truth), hint=hint if hinted else None)
            real, sighted = _play(start, truth, Costs(weights), scouts if scouting else None)
            files = {file for release in real for file in recipes[release].resolution.files}
            size = sum(f.size for f in files) + sum(scouts.download(r) or 0 for r in sighted)
            rows.append((len(real), len(sighted), size / 1e9))
            print(_row(name, *rows[-1]))
        print(_row("mean", *map(statistics.mean, zip(*rows, strict=True))))


def _row(name: str, installs: float, scouts: float, gigabytes: float) -> str:
    return f"  {name:<32}{installs:5.1f} installs{scouts:6.1f} scouts{gigabytes:6.1f} GB"


def _play(
    history: History, truth: Mapping[Version, Outcome], empty: Costs, scouts: Scouts | None
) -> tuple[list[Version], list[Version]]:
    """The releases installed and those scouted, one at a time, with scouts that agree."""
    sightings: dict[Version, Outcome] = {}

    def outlook() -> Outlook:
        costs = empty.having(history.trials)
        if not scouts:
            return Outlook(costs.of_run)
        return Outlook(costs.of_run, lambda release: scout_cost(release, costs, scouts), sightings)

    while steps := plan(history, False, outlook()):
        if steps[0].scout:
            sightings[steps[0].release] = truth[steps[0].release]
        else:
            history = history.record(steps[0].release, truth[steps[0].release])
    return list(history.trials), list(sightings)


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
    for row in make_table(Folder(path).read_existing()).rows:
        if (history := row.strips[CPU].history).reference:
            yield row.name, history.reference, history.outcomes
