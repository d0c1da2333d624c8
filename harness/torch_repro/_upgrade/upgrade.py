"""`upgrade`: read the user's code against the record of the API, and run it if asked to."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Literal, Unpack, get_args

from msgspec import structs

from torch_repro._answer.keywords import AnyPath, Keywords, check, refuse_keywords, versions
from torch_repro._api.record import shipped_record
from torch_repro._common.errors import InputError, explaining_disk_errors
from torch_repro._common.progress import Progress
from torch_repro._common.text import join_nonempty
from torch_repro._common.versions import select_range
from torch_repro._install.builds import on_one_build
from torch_repro._install.project import project_needs
from torch_repro._intake.opening import is_url, open_repro, refuse_unknown_packages
from torch_repro._runner.session import Session
from torch_repro._script.header import SIGNATURES, parse_header
from torch_repro._script.options import Options, declare
from torch_repro._script.repro import Repro, load_repro
from torch_repro._track.measure import Gauge
from torch_repro._upgrade.answer import Upgrade
from torch_repro._upgrade.ends import find_ends
from torch_repro._upgrade.examine import examine
from torch_repro._upgrade.pins import Pins
from torch_repro._upgrade.reading import read_code
from torch_repro._upgrade.report import Report
from torch_repro._upgrade.trial import Trial
from torch_repro._verdict.emulation import NO_VALUES, refuse_emulation

Quantity = Literal["time", "memory"]
_NO_PIN = "No pin or environment says which torch you have. Name it, as in --from 2.5.1."
_RUN_IT = "To find changed defaults, warnings and output too, give a script or a command to run."


def upgrade(
    path: AnyPath = ".",
    before: str | None = None,
    after: str | None = None,
    *,
    dependencies: bool = False,
    track: Sequence[Quantity] = (),
    **options: Unpack[Keywords],
) -> Upgrade:
    """Find what upgrading torch does to a script or project. A project runs only with `command`."""
    refuse_keywords(options.keys() & {"cuda_as_cpu", "repeat", *SIGNATURES})
    if isinstance(track, str) or not set(track) <= set(get_args(Quantity)):
        raise InputError(f"track is {track!r}.", 'Give a list of "time" and "memory".')
    given = versions(before=before, after=after)
    checked = check([path], options, oldest=given.get("before"), newest=given.get("after"))
    with explaining_disk_errors():
        return look_ahead(checked, Progress(), dependencies, track).answer()


def look_ahead(
    options: Options, progress: Progress, dependencies: bool, track: Sequence[Quantity]
) -> Report:
    options = _with_subject(options)
    if options.arguments:
        with _opened(options, progress) as (repro, pins):
            return _read_and_run(repro, pins, options, progress, dependencies, track)
    if track or options.dry_run:
        cause = f"{'--track' if track else '--dry-run'} needs something to run."
        raise InputError(cause, "Give a script, or a command after --.")
    pins, releases = Pins(Path(options.project or ".")), shipped_record().releases
    if options.newest and options.newest > releases[-1]:
        raise InputError(
            f"--to is {options.newest}, and the record of the API ends at {releases[-1]}.",
            "A newer torch-repro has newer releases. A script or a command runs on any.",
        )
    ends = find_ends(pins, options, releases)
    notes = [*pins.notes, *ends.notes]
    if not ends.before:
        notes.append(f"{_NO_PIN} Without it, whatever any release had counts.")
    notes += [_RUN_IT] if ends.before != ends.after else []
    reading = read_code(pins.root, None, ends, dependencies)
    return Report(pins.root, ends.before, ends.after, reading, notes)


@on_one_build
def _read_and_run(
    repro: Repro,
    pins: Pins,
    options: Options,
    progress: Progress,
    dependencies: bool,
    track: Sequence[Quantity],
) -> Report:
    refuse_emulation(options, "upgrade", NO_VALUES)
    with Session(options, progress, repro.about.devices) as session:
        ends = find_ends(pins, options, session.releases)
        before, after = ends.before, ends.after
        reading = read_code(pins.root, None if repro.command else repro.path, ends, dependencies)
        report = Report(pins.root, before, after, reading, [*pins.notes, *ends.notes])
        if not before:
            return replace(report, why_not_run=f"a run needs a release to start from. {_NO_PIN}")
        if before == after:
            return report
        estimate = session.estimate([before, after])
        if options.dry_run:
            return replace(report, estimate=estimate)
        session.announce(estimate, "To begin with: ")
        trial = Trial(session, repro, pins, select_range(session.releases, before, after), reading)
        examined = examine(trial, [Gauge(name) for name in dict.fromkeys(track)])
        return replace(report, examined=examined, notes=[*pins.notes, *ends.notes])


def _with_subject(options: Options) -> Options:
    """A folder is a project, and so is the current one if nothing is named."""
    words, project = options.arguments, options.project
    if project is None and (not words or (len(words) == 1 and Path(words[0]).is_dir())):
        project, words = words[0] if words else ".", options.script_arguments
        options = structs.replace(options, project=project, arguments=words, script_arguments=())
    if project is not None and not Path(project).is_dir():
        raise InputError(f"--project {project} is not a folder.", "Give the project's root.")
    if project is None and (len(words) > 1 or options.extras or not _is_script(words[0])):
        raise InputError(
            "Give one Python script, or else --project and, if you like, a command.",
            "For example: train.py -- --epochs 1; or --project . --extra test -- pytest",
        )
    return options


def _is_script(argument: str) -> bool:
    return not is_url(argument) and Path(argument).suffix not in (".ipynb", ".md", ".txt")


@contextmanager
def _opened(options: Options, progress: Progress) -> Iterator[tuple[Repro, Pins]]:
    """A script is never read as a report, since a repair would move its lines."""
    if options.project is not None:
        with open_repro(options, progress) as intake:
            stated = project_needs(intake.repro.path, options.extras)[0]
            yield intake.repro, Pins(Path(options.project), [*options.requirements, *stated])
        return
    path = Path(options.arguments[0])
    plain = load_repro(path)
    refuse_unknown_packages(plain, str(path), options)
    header = parse_header(plain.source, path.name).dependencies
    pins = Pins.near(plain.path, [*options.requirements, *header])
    repro = load_repro(path, [*options.requirements, *pins.for_script()])
    python = join_nonempty(",", repro.needs.requires_python, pins.requires_python)
    declared = declare(options.env, options.data, options.network, None, options.unconfined)
    needs = replace(repro.needs, requires_python=python)
    yield replace(repro, needs=needs, declared=declared, arguments=options.script_arguments), pins
