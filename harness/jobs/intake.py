"""A path, standard input or a URL as a repro: for one command, or saved by `new`."""

import dataclasses
import re
import sys
import tempfile
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from harness.core.errors import InputError
from harness.core.header import parse_header
from harness.core.repro import RESERVED_MODULES, Repro, load_repro
from harness.intake.report import Origin, Report, read_report, with_header
from harness.intake.text import LIMIT


@dataclasses.dataclass(frozen=True)
class Intake:
    repro: Repro
    name: str
    """The path, the URL or "standard input". The repro's own path may be a temporary one."""
    changes: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    added: tuple[str, ...] = ()
    """The well-known packages that are installed because the code imports them."""
    fetched: bool = False
    needs_cuda: bool = False
    own_dependencies: bool = False
    """Its header names packages, beyond the well-known ones that it imports."""


@contextmanager
def opened(
    argument: str, requirements: Sequence[str] = (), cuda_as_cpu: bool = False
) -> Iterator[Intake]:
    """A script that needs no change is used where it is, and anything else from a copy."""
    fetched = bool(re.match(r"(?i)https?://", argument))
    data, origin = _fetch(argument) if fetched else _read(argument)
    report = read_report(data, origin, requirements, cuda_as_cpu)
    with _on_disk(report, Path(argument).resolve() if origin.folder else None) as path:
        try:
            repro = load_repro(path, [*requirements, *report.requirements])
        except InputError as error:
            cause = str(error).replace(str(path), origin.name)
            raise InputError(cause, error.next_step) from None
        yield Intake(
            dataclasses.replace(repro, from_report=not report.is_script),
            origin.name,
            report.changes,
            report.notes,
            report.requirements,
            fetched=fetched,
            needs_cuda=report.needs_cuda,
            own_dependencies=bool(
                {*parse_header(repro.source, origin.name).dependencies} - {*report.requirements}
            ),
        )


def _fetch(url: str) -> tuple[bytes, Origin]:
    from harness.intake.fetch import fetch  # requests is slow to import

    page = fetch(url)
    return page.data, Origin(page.address, page.address, page.title)


def _read(argument: str) -> tuple[bytes, Origin]:
    if argument == "-":
        if sys.stdin is None:
            raise InputError("Standard input is closed.", "Pipe the report in, or give its path.")
        return sys.stdin.buffer.read(LIMIT + 1), Origin("standard input")
    path = Path(argument)
    try:
        with path.open("rb") as stream:
            data = stream.read(LIMIT + 1)
    except IsADirectoryError:
        raise InputError(f"{path} is not a file.", "Give a script or a report.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from None
    folder = path.resolve().parent if path.is_file() else None
    return data, Origin(argument, path.name.encode(errors="replace").decode(), folder=folder)


@contextmanager
def _on_disk(report: Report, original: Path | None) -> Iterator[Path]:
    if original and report.is_script and not report.changes:
        yield original
        return
    name = "report.py"
    beside: Iterable[Path] = report.beside
    if original and original.suffix == ".py":
        name, beside = original.name, original.parent.iterdir()
    with tempfile.TemporaryDirectory(prefix="torch-repro-") as folder:
        script = Path(folder, name)
        script.write_text(report.script, encoding="utf-8")
        # Links, not copies: the script may make up the names of its files as it runs.
        for path in beside:
            if path.name not in (name, "__pycache__"):
                Path(folder, path.name).symlink_to(path)
        yield script


def save(intake: Intake, out: Path | None = None) -> Path:
    """Write the script with a full header, to a file that does not exist yet."""
    repro, about = intake.repro, intake.repro.about
    stem = "report" if intake.name == "standard input" else Path(intake.name).stem
    about = replace(about, title=about.title or stem.encode(errors="replace").decode())
    if intake.fetched:
        about = replace(about, source=about.source or intake.name)
    if intake.needs_cuda:
        about = replace(about, devices=("cuda",))
    header = parse_header(repro.source, intake.name)
    vision = ["torchvision"] * (repro.needs.torchvision and "torchvision" not in repro.source)
    extras = [extra for extra in repro.needs.extras if extra not in repro.source]
    wanted = dict.fromkeys([*header.dependencies, *repro.needs.requirements, *vision, *extras])
    text = with_header(repro.source, replace(header, dependencies=tuple(wanted)), about)

    default = f"{_slug(about.title if repro.from_report or intake.fetched else stem)}.py"
    path = Path("repros", default) if out is None else out / default if out.is_dir() else out
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as stream:
            stream.write(text)
    except OSError as error:
        cause = "it exists already" if path.exists() else error.strerror
        raise InputError(f"Cannot write {path}: {cause}.", "Name another with --out.") from None
    return path


def _slug(title: str) -> str:
    """A name that hides no module from the scripts beside it."""
    plain = unicodedata.normalize("NFKD", title).encode("ascii", "ignore").decode().lower()
    slug = "_".join(re.findall(r"[a-z0-9]+", re.sub(r"^[\w.]*error: ", "", plain))[:8])[:60]
    taken = slug in sys.stdlib_module_names or slug in RESERVED_MODULES
    return f"{slug}_bug" if taken else slug or "report"
