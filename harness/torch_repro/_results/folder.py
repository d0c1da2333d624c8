"""A results folder: releases.txt, and a file of JSON lines for each repro."""

import codecs
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from msgspec import UNSET, UnsetType
from msgspec.structs import replace
from packaging.version import InvalidVersion, Version

from torch_repro._common.errors import InputError
from torch_repro._common.files import locked_folder, shipped, write_atomically
from torch_repro._results.cell import Cell

SCHEMA = 1
_decode_cell = msgspec.json.Decoder(Cell).decode
_RESTORE = "It was left as it is. Restore it from version control, or move it away."


class FileHeader(msgspec.Struct, frozen=True, kw_only=True):
    """A file's first line. It holds the script, so that a folder can be published by itself."""

    schema: int = SCHEMA
    day: str
    revision: int
    hash: str
    workaround_hash: str | None
    script: str
    earlier: tuple[str, ...] | UnsetType = UNSET  # the `code` of each text that it has replaced

    @property
    def code(self) -> str:
        return f"{self.hash} {self.workaround_hash}"

    def follows(self, other: "FileHeader") -> bool:
        return other.code in (self.earlier or ())

    def is_current(self, cell: Cell) -> bool:
        """Whether a cell came from this version of the script."""
        return cell.hash == (self.workaround_hash if cell.workaround else self.hash)


class _AnySchema(msgspec.Struct):
    schema: int


@dataclass(frozen=True)
class ResultsFile:
    header: FileHeader
    cells: tuple[Cell, ...] = ()

    def merge(self, other: "ResultsFile") -> "ResultsFile":
        """Keep the later script, and the later cell for each key. Order makes no difference."""

        def header_rank(header: FileHeader) -> tuple[bool, int, str, bytes]:
            rival = other.header if header is self.header else self.header
            return header.follows(rival), header.revision, header.day, msgspec.json.encode(header)

        def cell_rank(cell: Cell) -> tuple[bool, str, int, bytes]:
            return not cell.hit_limit, cell.day, cell.revision, msgspec.json.encode(cell)

        header = max(self.header, other.header, key=header_rank)
        return ResultsFile(header).with_cells(sorted(self.cells + other.cells, key=cell_rank))

    def with_cells(self, cells: Iterable[Cell]) -> "ResultsFile":
        """Add or replace cells, and drop those that came from another version of the script."""
        by_key = {cell.key: cell for cell in (*self.cells, *cells) if self.header.is_current(cell)}
        return ResultsFile(self.header, tuple(by_key[key] for key in sorted(by_key)))

    def on_platform(self, platform: str) -> "ResultsFile":
        return ResultsFile(self.header, tuple(c for c in self.cells if c.platform == platform))

    def with_header(self, header: FileHeader) -> "ResultsFile":
        old = self.header
        if (header.script, header.code) == (old.script, old.code):
            return self
        earlier = tuple(sorted({*(old.earlier or ()), old.code} - {header.code}))
        revised = replace(header, revision=old.revision + 1, earlier=earlier or UNSET)
        return ResultsFile(revised).with_cells(self.cells)


def _revise(old: Cell, new: Cell) -> Cell:
    if replace(new, revision=old.revision) == old:
        return old
    return replace(new, revision=old.revision + 1)


@dataclass(frozen=True)
class Results:
    """`releases` includes those that were not run, so that adjacent ones can be recognised."""

    releases: list[Version] = field(default_factory=list)
    repros: dict[str, ResultsFile] = field(default_factory=dict)

    def merge(self, other: "Results") -> "Results":
        repros = dict(self.repros)
        for name, file in other.repros.items():
            repros[name] = repros.get(name, file).merge(file)
        return Results(sorted({*self.releases, *other.releases}), dict(sorted(repros.items())))

    def dated_as(self, known: "Results") -> "Results":
        """Give each unchanged script its day in `known`. A new folder has the day of its run."""
        repros = dict(self.repros)
        for name in repros.keys() & known.repros.keys():
            header = known.repros[name].header
            if replace(repros[name].header, day=header.day) == header:
                repros[name] = ResultsFile(header, repros[name].cells)
        return Results(self.releases, repros)


def _refuse_rival_scripts(ours: Results, theirs: Results) -> None:
    """A script's cells may be dropped only for a text that was edited from that script."""
    for name in sorted(ours.repros.keys() & theirs.repros.keys()):
        files = ours.repros[name], theirs.repros[name]
        winner = files[0].merge(files[1]).header
        for file in files:
            if not winner.follows(file.header) and not all(map(winner.is_current, file.cells)):
                raise InputError(
                    f"The cells of {name} come from two texts of its script. Nothing was merged.",
                    f"Move the {name}.jsonl that has the outdated text away, and merge again.",
                )


class ResultsFolder:
    """Every change is made under a lock and is atomic, so shards can share a folder."""

    def __init__(self, path: Path) -> None:
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is not a folder.", "Give a folder of results.")
        self.path = path

    def files(self) -> list[Path]:
        return sorted(self.path.glob("*.jsonl"), key=lambda file: file.stem)

    def read(self) -> Results:
        return self._results({path.stem: _read_file(path) for path in self.files()})

    def _results(self, repros: dict[str, ResultsFile]) -> Results:
        seen = {cell.torch for file in repros.values() for cell in file.cells}
        return Results(sorted({*map(Version, seen), *self._read_releases()}), repros)

    def read_existing(self) -> Results:
        results = self.read()
        if not results.repros:
            raise InputError(f"{self.path} holds no results.", "Check the path, or run `matrix`.")
        return results

    def read_shards(self) -> list[Results]:
        """Read its own results, or else those of the folders in it. An empty folder has none."""
        own = self.read()
        if own != Results():
            return [own]
        if self.path.exists() and not any(self.path.iterdir()):
            return []
        folders = sorted(filter(Path.is_dir, self.path.glob("*")))
        inner = [ResultsFolder(folder).read() for folder in folders]
        return [results for results in inner if results != Results()] or [self.read_existing()]

    def cells_of(self, script_hash: str) -> Iterator[Cell]:
        """Yield a script's cells, whatever its file is called."""
        for _, file in self._files_with(script_hash):
            yield from (cell for cell in file.cells if cell.hash == script_hash)

    def read_script(self, script_hash: str) -> Results:
        """Read the files of one script, whatever they are called."""
        files = self._files_with(script_hash)
        return self._results({name: f for name, f in files if f.header.hash == script_hash})

    def _files_with(self, script_hash: str) -> Iterator[tuple[str, ResultsFile]]:
        """Only the files that hold the hash are parsed."""
        for path in self.files():
            with path.open("rb") as stream:
                if script_hash.encode() in stream.readline():
                    yield path.stem, _read_file(path)

    def add_releases(self, releases: Iterable[Version]) -> None:
        with locked_folder(self.path):
            self._write_releases({*releases, *self._read_releases()})

    def add_unlisted_release(self, release: Version) -> None:
        """Add a release without asking an index, along with those that must lie before it."""
        listed = self._read_releases() or shipped_results()._read_releases()
        self.add_releases([*listed, release, *_releases_between(max(listed), release)])

    def add_cells(self, name: str, header: FileHeader, cells: Iterable[Cell] = ()) -> ResultsFile:
        with locked_folder(self.path):
            path = self.path / f"{name}.jsonl"
            file = _read_file(path).with_header(header) if path.exists() else ResultsFile(header)
            old = {cell.key: cell for cell in file.cells}
            file = file.with_cells(_revise(old.get(cell.key, cell), cell) for cell in cells)
            self._write_file(name, file)
        return file

    def merge(self, others: Iterable[Results]) -> tuple[Results, Results]:
        """Returns the folder's results before and after."""
        with locked_folder(self.path):
            before = after = self.read()
            for other in others:
                _refuse_rival_scripts(after, other)
                after = after.merge(other.dated_as(after))
            self._write_releases(after.releases)
            for name, file in after.repros.items():
                self._write_file(name, file)
        return before, after

    def _read_releases(self) -> set[Version]:
        path = self.path / "releases.txt"
        try:
            return set(map(Version, path.read_text().split())) if path.exists() else set()
        except (InvalidVersion, UnicodeDecodeError):
            raise InputError(f"{path} is damaged: it lists one release a line.", _RESTORE) from None

    def _write_releases(self, releases: Iterable[Version]) -> None:
        self._write("releases.txt", "".join(f"{r}\n" for r in sorted(releases)).encode())

    def _write_file(self, name: str, file: ResultsFile) -> None:
        lines = msgspec.json.Encoder().encode_lines([file.header, *file.cells])
        self._write(f"{name}.jsonl", lines)

    def _write(self, name: str, content: bytes) -> None:
        path = self.path / name
        if not path.exists() or path.read_bytes() != content:
            write_atomically(path, content)


def shipped_results() -> ResultsFolder:
    """The published table: a checkout's own, or the copy in the wheel."""
    return ResultsFolder(shipped("results/releases.txt").parent)


def _releases_between(older: Version, newer: Version) -> list[Version]:
    """Return the releases between the two that the newer one's number implies."""
    minors = [Version(f"{newer.major}.{minor}.0") for minor in range(newer.minor + 1)]
    patches = [Version(f"{newer.major}.{newer.minor}.{patch}") for patch in range(newer.micro)]
    return [release for release in minors + patches if release > older]


def _read_file(path: Path) -> ResultsFile:
    first, *lines = path.read_bytes().removeprefix(codecs.BOM_UTF8).splitlines() or [b""]
    number = 1
    cells = []
    try:
        schema = msgspec.json.decode(first, type=_AnySchema).schema
        if schema > SCHEMA:
            raise InputError(
                f"{path} has schema {schema}, and this torch-repro reads up to {SCHEMA}.",
                "It was left as it is. Upgrade torch-repro.",
            )
        header = msgspec.json.decode(first, type=FileHeader)
        for line in lines:
            number += 1
            if line.strip():
                cells.append(_decode_cell(line))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is damaged on line {number}: {error}.", _RESTORE) from None
    return ResultsFile(header).with_cells(cells)
