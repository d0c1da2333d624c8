"""`run`: run one repro on one release, or on the user's interpreter, and keep what it wrote."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from packaging.version import Version

from torch_repro._answer.keywords import AnyPath, Keywords, check
from torch_repro._common.errors import InputError, explaining_disk_errors
from torch_repro._common.files import write_atomically
from torch_repro._common.progress import Progress
from torch_repro._common.text import join_names
from torch_repro._common.versions import find_release, parse_version
from torch_repro._install.spec import AS_INSTALLED
from torch_repro._intake.look import look_on_release
from torch_repro._intake.looker import Look
from torch_repro._intake.opening import open_repro, with_workaround
from torch_repro._run.answer import Probe, Run
from torch_repro._runner.runner import Runner
from torch_repro._runner.session import Session
from torch_repro._runner.store import EVERYTHING, inside
from torch_repro._script.options import Options
from torch_repro._script.repro import Needs, Repro
from torch_repro._verdict.bug import Bug
from torch_repro._verdict.history import History
from torch_repro._verdict.outcome import Outcome
from torch_repro._verdict.verdict import overall_verdict

_PRIVATE = 0o600
"""A stored file gets this mode if its own was not recorded."""


def run(path: AnyPath, torch: str, **options: Unpack[Keywords]) -> Probe:
    """Run a script or report on one release; with `command`, a project."""
    checked = check([path], options, torch=parse_version(torch, "torch"))
    progress = Progress()
    with explaining_disk_errors(), open_repro(checked, progress) as intake:
        look = look_on_release(intake, checked, progress)
        return run_look(look, progress).probe


def run_look(look: Look, progress: Progress, keep_files: bool = False) -> Run:
    return run_repro(look.repro, look.options, progress, keep_files, look.trials, look.is_report)


def run_repro(
    repro: Repro,
    options: Options,
    progress: Progress,
    keep_files: bool = False,
    done: Mapping[Version, Sequence[Outcome]] | None = None,
    is_report: bool = False,
) -> Run:
    """Run the trials that are not `done` yet."""
    torch = options.torch  # None if the options name an interpreter
    with ExitStack() as stack:
        if options.workaround:
            repro = stack.enter_context(with_workaround(repro))
        # A header's `error` is ignored: its wording varies by release, and only one is run here.
        bug = Bug.of(repro) if is_report else replace(Bug.of(repro), reported="")
        session = stack.enter_context(Session(options, progress, repro.about.devices))
        release = find_release(session.releases, torch, "--torch") if torch else AS_INSTALLED
        spec = session.spec(release, repro.needs if torch else Needs())
        runner = Runner(session, repro, spec, EVERYTHING if keep_files else ())
        looked = done.get(release, ()) if done and not (keep_files or options.workaround) else ()
        trials = [trial for trial in looked if trial.started][: bug.repeat]
        with progress.task(f"torch {release}" if torch else ""):
            trials += runner.trials(bug.repeat, first=len(trials))
    seen_on = repro.about.seen_on and parse_version(repro.about.seen_on, "seen-on")
    history = History([release], bug, release if seen_on == release else None, {release: trials})
    outcomes = history.runs[release]
    if history.own_errors:
        verdicts = [bug.evidence(outcome).default_verdict for outcome in outcomes]
    else:
        verdicts = [bug.judge(outcome) for outcome in outcomes]
    outcome = outcomes[verdicts.index(overall_verdict(verdicts))]
    return Run(session, repro, str(release) if torch else outcome.torch, outcome, verdicts)


def check_keep_folder(folder: Path) -> None:
    """Refuse a folder before the run, if copying into it would fail afterwards."""
    existing = next(path for path in [folder, *folder.absolute().parents] if os.path.lexists(path))
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        cause = f"--keep needs a folder that you can write to, and {existing} is not one."
        raise InputError(cause, "Name another.")


def copy_files(done: Run, folder: Path) -> list[Path]:
    """Copy what a run wrote into the user's folder, and overwrite nothing."""
    repro, outcome = done.repro, done.outcome
    files = {
        inside(folder, name): content
        for name, content in sorted(outcome.files.items())
        # A project's command starts in a copy of its source, whose unchanged files are left out.
        if not (repro.command and _holds(repro.path / "source" / name, content))
    }
    taken = [str(path) for path in files if path.exists() and not _holds(path, files[path])]
    if taken:
        raise InputError(
            f"Nothing was kept, since that would overwrite {join_names(taken)}.",
            "Give --keep another folder, or move what is in the way.",
        )
    modes = {folder / name: mode for name, mode in outcome.modes.items()}
    for path, content in files.items():
        if not path.exists():
            write_atomically(path, content, mode=modes.get(path, _PRIVATE))
    return list(files)


def _holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.read_bytes() == content
