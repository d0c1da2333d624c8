"""`survey`: add the releases that the record of the API lacks."""

from pathlib import Path

from msgspec import structs
from packaging.version import Version

from torch_repro._api.store import FILE_NAME, Store
from torch_repro._api.survey import survey_release
from torch_repro._common.errors import InputError, NoBuildError, UnavailableError
from torch_repro._common.files import locked_folder
from torch_repro._common.progress import Progress
from torch_repro._install.costs import Estimate
from torch_repro._install.spec import Target
from torch_repro._runner.session import Session
from torch_repro._script.options import Options
from torch_repro._table.answer import Gap, Surveyed

_PLATFORM = "linux-x86_64"


def survey(options: Options, progress: Progress, results: Path) -> tuple[Surveyed, Estimate]:
    """Each release is written as it ends, so an interrupted run resumes."""
    if (platform := Target.this_machine().platform) != _PLATFORM:
        raise InputError(
            f"The record is of the builds for {_PLATFORM}, and this machine is {platform}.",
            "Run it on such a machine: names that only those builds have would count as removed.",
        )
    if results.exists() and not results.is_dir():
        raise InputError(f"{results} is not a folder.", "Give a folder of results.")
    path, added, gaps = results / FILE_NAME, list[Version](), []
    recorded = Store(path).builds
    options = structs.replace(options, device="cpu", backend="venv", builds="default")
    with Session(options, progress) as session:
        wanted = [r for r in session.selected_releases if options.refresh or r not in recorded]
        estimate = session.estimate(wanted)
        if wanted and not options.dry_run:
            session.announce(estimate)
            for release in wanted:
                try:
                    found = survey_release(session, release)
                except UnavailableError as error:
                    impossible = isinstance(error, NoBuildError)
                    gaps.append(Gap(None, str(release), str(error), impossible))
                    continue
                with locked_folder(results):
                    Store(path).add({release: found})
                added.append(release)
                progress.finish(f"torch {release}: recorded")
        return Surveyed(added=list(map(str, added)), gaps=gaps, **session.usage), estimate
