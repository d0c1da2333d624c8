"""Open a script, a report, a URL or a project as a repro, and save one for `new`."""

import os
import re
import shlex
import sys
import tempfile
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from msgspec import structs

from torch_repro._common.errors import InputError
from torch_repro._common.files import fingerprint, write_new
from torch_repro._common.progress import Progress
from torch_repro._common.text import escape_controls, join_names
from torch_repro._install.project import built_project, project_files, project_needs
from torch_repro._install.spec import allows
from torch_repro._intake.checks import ends_in_check
from torch_repro._intake.facts import reported_cost
from torch_repro._intake.fetch import fetch
from torch_repro._intake.names import PACKAGES
from torch_repro._intake.quotes import find_quotes, shortened
from torch_repro._intake.report import Location, Report, readings, with_header
from torch_repro._intake.text import NOTEBOOK_LIMIT
from torch_repro._runner.session import open_installer
from torch_repro._script.header import (
    SIGNATURES,
    About,
    check_signature,
    package_name,
    parse_header,
    with_edit,
)
from torch_repro._script.options import Options, declare
from torch_repro._script.repro import (
    EXTRAS,
    FOLDERS_ABOVE,
    RESERVED_MODULES,
    Repro,
    load_repro,
    needs_of,
)
from torch_repro._verdict.bug import Bug

_MIRRORED_FOLDERS = 1 + FOLDERS_ABOVE
_TEXT = (".md", ".markdown", ".txt", ".text", ".rst", ".log", ".html")
"""Such a file is a report, even if it holds nothing but code."""
_DESCRIPTOR_FOLDERS = (Path("/dev"), Path("/dev/fd"), Path("/proc/self/fd"))
_COME_WITH_TORCH = (*EXTRAS, "torch", "torchvision", "torchaudio", "numpy")


@dataclass(frozen=True, kw_only=True)
class Input:
    """This describes the script or report, and what was learnt and changed in reading it."""

    name: str
    title: str
    reported_error: str | None
    seen_on: str | None
    changes: list[str]
    notes: list[str]
    requirements: list[str]
    needs_cuda: bool
    stand_in: bool


@dataclass(frozen=True)
class Intake:
    """An intake holds a repro, and what was learnt and changed in reading it."""

    repro: Repro
    name: str  # it is the path, the URL or "standard input"; repro.path may be temporary
    report: Report
    day: date | None = None  # the report was posted on this day
    other_readings: Sequence["Intake"] = ()  # a run may show that one of these was meant
    is_fallback: bool = False  # it is a CPU stand-in that the user did not ask for

    @property
    def uses_cuda(self) -> bool:
        return any(reading.is_fallback for reading in self.other_readings) or self.report.needs_cuda

    @property
    def cost(self) -> str:
        """Return "time" or "memory" if the report is about that, and so has no failing run."""
        repro = self.repro
        has_signature = Bug.of(repro).has_signature
        if not repro.from_report or repro.about.error or has_signature or ends_in_check(repro.tree):
            return ""
        return reported_cost(repro.about.title, self.report.text, repro.source)

    @property
    def is_fetched(self) -> bool:
        return is_url(self.name)

    @property
    def input(self) -> Input:
        about = self.repro.about
        return Input(
            name=self.name,
            title=about.title,
            reported_error=about.error or None,
            seen_on=about.seen_on,
            changes=list(self.report.changes),
            notes=list(self.report.notes),
            requirements=list(self.repro.needs.requirements),
            needs_cuda=self.report.needs_cuda,
            stand_in=about.stand_in,
        )


def is_url(argument: str) -> bool:
    return argument.lower().startswith(("http://", "https://"))


@contextmanager
def open_repro(options: Options, progress: Progress, will_ask: bool = False) -> Iterator[Intake]:
    """Open the script, report or project that the options name.

    With `will_ask`, the caller itself gets the user's consent to a report's packages.
    """
    _with_options(About(), options)  # a wrong flag is refused before a project is built
    if options.project is not None:
        with _open_project(Path(options.project), options, progress) as repro:
            _refuse_other_python(repro, "The project", options)
            yield Intake(repro, repro.name, Report())
        return
    if len(options.arguments) != 1 or options.extras:
        raise InputError(
            "Give one script or report, or else --project and a command.",
            "For example: bug.py -- --size 8; or --project . --extra test -- pytest -k attention",
        )
    declared = declare(options.env, options.data, options.network, None, options.unconfined)
    with open_report(options.arguments[0], options.requirements, options.cuda_as_cpu) as intake:
        _refuse_other_python(intake.repro, intake.name, options)
        given = []
        for reading in (intake, *intake.other_readings):
            if not will_ask:
                refuse_unknown_packages(reading.repro, reading.name, options)
            about = _with_options(reading.repro.about, options)
            repro = replace(
                reading.repro, about=about, declared=declared, arguments=options.script_arguments
            )
            given.append(replace(reading, repro=repro))
        yield replace(given[0], other_readings=given[1:])


@contextmanager
def open_report(
    argument: str, requirements: Sequence[str] = (), cuda_as_cpu: bool = False
) -> Iterator[Intake]:
    """Open a script or a report. A script that needs no change is used in place, not copied."""
    data, location = fetch(argument) if is_url(argument) else _read(argument)
    reports = readings(data, location, requirements, cuda_as_cpu)
    with ExitStack() as stack:

        def opened(report: Report) -> Intake:
            return stack.enter_context(_open_reading(report, argument, location, requirements))

        first = opened(reports[0])
        others = []
        for report in reports[1:]:
            with suppress(InputError):
                others.append(opened(report))
        if first.repro.about.quotes is not None and "cuda" in first.report.text and not cuda_as_cpu:
            with suppress(InputError):  # the code has no counterpart on the CPU
                mapped = map(opened, readings(data, location, requirements, cuda_as_cpu=True))
                others += [replace(r, is_fallback=True) for r in mapped if r.repro.about.stand_in]
        yield replace(first, other_readings=others)


@contextmanager
def _open_reading(
    report: Report, argument: str, location: Location, requirements: Sequence[str]
) -> Iterator[Intake]:
    original = Path(argument).resolve() if location.folder else None
    with _on_disk(report, original) as path:
        try:
            repro = load_repro(path, [*requirements, *report.requirements])
        except InputError as error:
            raise InputError(
                str(error).replace(str(path), location.name), error.next_step
            ) from None
        about = repro.about
        if not report.is_script:
            about = structs.replace(about, quotes=find_quotes(report.text, report.script, about))
        if not (original and report.is_script) or Path(argument).suffix.lower() in _TEXT:
            about = structs.replace(about, untrusted=True)
        if report.needs_cuda:
            about = structs.replace(about, devices=("cuda",))
        repro = replace(repro, about=about, from_report=not report.is_script)
        if original and original.suffix == ".py" and path != original:
            repro = replace(repro, original=original)
        yield Intake(repro, location.name, report, location.day)


def refuse_unknown_packages(repro: Repro, name: str, options: Options) -> None:
    """Raise InputError if a report's header asks for a package that the user has not allowed."""
    if options.yes or options.dry_run or options.python is not None or not repro.about.untrusted:
        return
    named = map(package_name, parse_header(repro.source, name).dependencies)
    known = set(map(package_name, [*PACKAGES.values(), *_COME_WITH_TORCH, *options.requirements]))
    if unknown := [package for package in named if package not in known]:
        raise InputError(
            f"{name} asks for {join_names(unknown)}, and installing a package can run its code "
            "unconfined.",
            "If you trust those packages, add --yes.",
        )


@contextmanager
def with_workaround(repro: Repro) -> Iterator[Repro]:
    edit = repro.about.workaround_edit
    if not edit:
        raise InputError(f"{repro.name} has no workaround.", "Give workaround-edit in its header.")
    text = with_edit(repro.source, edit)
    with _edited_copy(repro.path, text) as script:
        try:
            edited = load_repro(script, [*repro.needs.requirements, *repro.needs.special])
        except InputError as error:
            place_in_copy = rf"{re.escape(str(script))}(, line \d+)?"
            cause = re.sub(place_in_copy, "the edited script", str(error))
            raise InputError(
                f"With the workaround-edit of {repro.name}, {cause}", "Correct its `old` or `new`."
            ) from None
        about = structs.replace(repro.about, expect=None, error="", workaround_edit=None)
        yield _with_inputs_of(repro, replace(edited, about=about))


@contextmanager
def with_source(repro: Repro, text: str) -> Iterator[Repro]:
    """Yield a repro with other code, and with the same bug, inputs and environment."""
    with _edited_copy(repro.path, text) as script:
        edited = replace(load_repro(script), about=repro.about, needs=repro.needs)
        yield _with_inputs_of(repro, edited)


def save(intake: Intake, out: Path | None = None) -> Path:
    """Write the script with a full header, to a file that does not exist yet."""
    repro, needs = intake.repro, intake.repro.needs
    stem = "report" if intake.name == "standard input" else Path(intake.name).stem
    about = structs.replace(repro.about, title=repro.about.title or escape_controls(stem))
    about = structs.replace(about, quotes=about.quotes and shortened(about.quotes))
    if intake.is_fetched:
        about = structs.replace(about, source=about.source or intake.name)
    header = parse_header(repro.source, intake.name)
    unimported = [name for name in needs.special if name not in repro.source]
    wanted = dict.fromkeys([*header.dependencies, *needs.requirements, *unimported])
    text = with_header(repro.source, structs.replace(header, dependencies=tuple(wanted)), about)

    name = f"{_slug(about.title if repro.from_report or intake.is_fetched else stem)}.py"
    path = out or Path("repros", name)
    if out and out.is_dir():
        path = out / name
    try:
        write_new(path, text.encode())
    except OSError as error:
        cause = "it exists already" if path.exists() else error.strerror
        raise InputError(f"Cannot write {path}: {cause}.", "Name another with --out.") from None
    return path


def _refuse_other_python(repro: Repro, name: str, options: Options) -> None:
    python, required = options.python_version, repro.needs.requires_python
    if python and not allows(required, int(python.removeprefix("3."))):
        cause = f"{name} needs Python {required}, and --python-version is {python}."
        raise InputError(cause, "Choose another, or leave the flag out.")


def _with_inputs_of(repro: Repro, copy: Repro) -> Repro:
    original = repro.original or repro.path
    return replace(copy, declared=repro.declared, arguments=repro.arguments, original=original)


def _with_options(about: About, options: Options) -> About:
    """Apply the options to a header. Their signature replaces the header's, even if it is empty."""
    signature = {key: getattr(options, key) for key in SIGNATURES}
    if any(value not in (None, False) for value in signature.values()):
        about = structs.replace(about, **signature)
        check_signature(about, "--{}")
    return structs.replace(about, repeat=options.repeat or about.repeat)


@contextmanager
def _open_project(root: Path, options: Options, progress: Progress) -> Iterator[Repro]:
    if not options.arguments or options.cuda_as_cpu:
        cause = "--project takes a command, and no --cuda-as-cpu."
        raise InputError(cause, "For example: --project . -- pytest")
    declared = declare(
        options.env, options.data, options.network, options.project, options.unconfined
    )
    installer = open_installer(options, progress)
    files = project_files(root, without=[*declared.data.values(), installer.cache.root])
    for place, path in declared.data.items():
        if any(file.is_relative_to(place) for file in files):
            raise InputError(f"--data {path} would hide the project's {place}.", "Rename it.")
    # A path into the project means the same path in its copy.
    roots = "|".join(map(re.escape, (os.path.realpath(root), os.path.abspath(root))))
    path_to_root = re.compile(rf"(?<![\w./-])(?:{roots})(?![\w.-])")
    command = tuple(path_to_root.sub(".", word) for word in options.arguments)

    with built_project(root.resolve(), files, installer) as folder:
        requirements, python = project_needs(folder, options.extras)
        if re.search(r"\bpytest\b", " ".join(command)):
            requirements.append("pytest")
        yield Repro(
            path=folder,
            about=_with_options(About(title=declared.redact(shlex.join(command))), options),
            needs=needs_of([*options.requirements, *requirements], python=python),
            digest=fingerprint(folder.name.removeprefix("project-"), command),
            declared=declared,
            command=command,
        )


def _read(argument: str) -> tuple[bytes, Location]:
    if argument == "-":
        if sys.stdin is None:
            raise InputError("Standard input is closed.", "Pipe the report in, or give its path.")
        return sys.stdin.buffer.read(NOTEBOOK_LIMIT + 1), Location("standard input")
    path = Path(argument)
    try:
        with path.open("rb") as stream:
            data = stream.read(NOTEBOOK_LIMIT + 1)
    except IsADirectoryError:
        raise InputError(f"{path} is not a file.", "Give a script or a report.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from None
    is_stream = not path.is_file() or path.parent in _DESCRIPTOR_FOLDERS
    folder = None if is_stream else path.resolve().parent
    return data, Location(argument, source=escape_controls(path.name), folder=folder)


def _on_disk(report: Report, original: Path | None) -> AbstractContextManager[Path]:
    if original and report.is_script and not report.changes:
        return nullcontext(original)
    if original and original.suffix == ".py":
        return _edited_copy(original, report.script)
    return _extracted_script(report)


@contextmanager
def _edited_copy(original: Path, text: str) -> Iterator[Path]:
    """Write the copy into a mirror of the original's folders, so that relative paths still work."""
    with tempfile.TemporaryDirectory(prefix="torch-repro-copy-") as root:
        top = original.parents[:_MIRRORED_FOLDERS][-1]
        copy = Path(root, original.relative_to(top))
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text(text, encoding="utf-8")
        for folder, mirror in zip(original.parents[:_MIRRORED_FOLDERS], copy.parents, strict=False):
            with suppress(PermissionError):
                _link(folder.iterdir(), mirror)
        yield copy


@contextmanager
def _extracted_script(report: Report) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="torch-repro-") as folder:
        Path(folder, "report.py").write_text(report.script, encoding="utf-8")
        _link(report.beside, Path(folder))
        yield Path(folder, "report.py")


def _link(paths: Iterable[Path], folder: Path) -> None:
    """Link the paths into a folder, so that a script finds files whose names it computes."""
    for path in paths:
        if path.name != "__pycache__":
            with suppress(FileExistsError):
                (folder / path.name).symlink_to(path)


def _slug(title: str) -> str:
    """Make a file name from a title. It never hides a module from the scripts beside it."""
    plain = unicodedata.normalize("NFKD", title).encode("ascii", "ignore").decode().lower()
    kind, _, message = plain.partition("error: ")
    words = re.findall(r"[a-z0-9]+", message if message and " " not in kind else plain)
    slug = "_".join(words[:8])[:60] or "report"
    return f"{slug}_bug" if slug in sys.stdlib_module_names or slug in RESERVED_MODULES else slug
