"""A results folder: releases.txt, and a sheet of JSON lines for each repro."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec
from packaging.version import InvalidVersion, Version

from harness.core.errors import InputError
from harness.results.cell import Cell
from harness.store.files import locked_folder, write_atomically

SCHEMA = 1
_RELEASES = "releases.txt"
_MEND = "It was left as it is. Restore it from version control, or move it away."


class Head(msgspec.Struct, frozen=True, kw_only=True):
    """A sheet's first line. It holds the script, so that a folder can be published by itself."""

    schema: int = SCHEMA
    day: str
    revision: int
    hash: str
    workaround_hash: str | None
    script: str

    def vouches_for(self, cell: Cell) -> bool:
        return cell.hash == (self.workaround_hash if cell.workaround else self.hash)


class _Versioned(msgspec.Struct):
    schema: int


@dataclass(frozen=True)
class Sheet:
    head: Head
    cells: tuple[Cell, ...] = ()

    def merge(self, other: "Sheet") -> "Sheet":
        """The later script, and the later cell for each key. Order makes no difference."""
        head = max(self.head, other.head, key=lambda h: (h.day, h.revision, msgspec.json.encode(h)))
        cells = sorted(
            (*self.cells, *other.cells),
            key=lambda c: (not c.met_a_limit, c.day, c.revision, msgspec.json.encode(c)),
        )
        return Sheet(head).with_cells(cells)

    def with_cells(self, cells: Iterable[Cell]) -> "Sheet":
        """These replace what the sheet has. Cells of another script are dropped."""
        by_key = {cell.key: cell for cell in (*self.cells, *cells) if self.head.vouches_for(cell)}
        return replace(self, cells=tuple(by_key[key] for key in sorted(by_key)))

    def with_revised(self, cells: Iterable[Cell]) -> "Sheet":
        old = {cell.key: cell for cell in self.cells}
        return self.with_cells(_revised(old.get(cell.key, cell), cell) for cell in cells)

    def with_head(self, head: Head) -> "Sheet":
        if (
            msgspec.structs.replace(head, day=self.head.day, revision=self.head.revision)
            == self.head
        ):
            return self
        later = msgspec.structs.replace(head, revision=self.head.revision + 1)
        return Sheet(later).with_cells(self.cells)


def _revised(old: Cell, new: Cell) -> Cell:
    same = msgspec.structs.replace(new, revision=old.revision) == old
    return old if same else msgspec.structs.replace(new, revision=old.revision + 1)


@dataclass(frozen=True)
class Results:
    releases: list[Version] = field(default_factory=list)
    """Every release that existed, whether or not anything ran on it: boundaries need that."""
    sheets: dict[str, Sheet] = field(default_factory=dict)

    def merge(self, other: "Results") -> "Results":
        sheets = dict(self.sheets)
        for name, sheet in other.sheets.items():
            sheets[name] = sheets.get(name, sheet).merge(sheet)
        return Results(sorted({*self.releases, *other.releases}), dict(sorted(sheets.items())))


class Folder:
    """Every change is made under a lock and is atomic, so shards can share a folder."""

    def __init__(self, path: Path) -> None:
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is not a folder.", "Give a folder of results.")
        self.path = path

    def files(self) -> list[Path]:
        return sorted(self.path.glob("*.jsonl"), key=lambda file: file.stem)

    def read(self) -> Results:
        sheets = {file.stem: _read_sheet(file) for file in self.files()}
        seen = {cell.release for sheet in sheets.values() for cell in sheet.cells}
        return Results(sorted(seen | self._read_releases()), sheets)

    def cells_of(self, script_hash: str) -> Iterator[Cell]:
        """Under whatever name. Only the sheets that hold the hash are parsed."""
        for file in self.files():
            with file.open("rb") as stream:
                if script_hash.encode() in stream.readline():
                    yield from (c for c in _read_sheet(file).cells if c.hash == script_hash)

    def read_existing(self) -> Results:
        if not (results := self.read()).sheets:
            raise InputError(
                f"{self.path} holds no results.", "Check the path, or make them with `matrix`."
            )
        return results

    def read_shards(self) -> list[Results]:
        """Its own results, or else those of the folders in it. An empty folder has none."""
        if (own := self.read()) != Results():
            return [own]
        inner = (Folder(path).read() for path in sorted(self.path.glob("*")) if path.is_dir())
        found = [results for results in inner if results != Results()]
        is_empty = self.path.exists() and not any(self.path.iterdir())
        return found if found or is_empty else [self.read_existing()]

    def add_releases(self, releases: Iterable[Version]) -> None:
        with locked_folder(self.path):
            self._write_releases({*releases, *self._read_releases()})

    def add_cells(self, name: str, head: Head, cells: Iterable[Cell] = ()) -> Sheet:
        with locked_folder(self.path):
            file = self.path / f"{name}.jsonl"
            sheet = _read_sheet(file).with_head(head) if file.exists() else Sheet(head)
            self._write_sheet(name, sheet := sheet.with_revised(cells))
        return sheet

    def merge(self, others: Iterable[Results]) -> tuple[Results, Results]:
        """Returns the folder's results before and after."""
        with locked_folder(self.path):
            before = after = self.read()
            for other in others:
                after = after.merge(other)
            self._write_releases(after.releases)
            for name, sheet in after.sheets.items():
                self._write_sheet(name, sheet)
        return before, after

    def _read_releases(self) -> set[Version]:
        file = self.path / _RELEASES
        try:
            return set(map(Version, file.read_text().split())) if file.exists() else set()
        except (InvalidVersion, UnicodeDecodeError):
            raise InputError(f"{file} is damaged: it lists one release a line.", _MEND) from None

    def _write_releases(self, releases: Iterable[Version]) -> None:
        _write(self.path / _RELEASES, "".join(f"{r}\n" for r in sorted(releases)).encode())

    def _write_sheet(self, name: str, sheet: Sheet) -> None:
        lines = msgspec.json.Encoder().encode_lines([sheet.head, *sheet.cells])
        _write(self.path / f"{name}.jsonl", lines)


def _write(file: Path, content: bytes) -> None:
    if not file.exists() or file.read_bytes() != content:
        write_atomically(file, content)


def _read_sheet(file: Path) -> Sheet:
    first, *lines = file.read_bytes().removeprefix(b"\xef\xbb\xbf").splitlines() or [b""]
    number, cells = 1, []
    try:
        if (schema := msgspec.json.decode(first, type=_Versioned).schema) > SCHEMA:
            raise InputError(
                f"{file} has schema {schema}, and this torch-repro reads up to {SCHEMA}.",
                "It was left as it is. Upgrade torch-repro.",
            )
        head = msgspec.json.decode(first, type=Head)
        for line in lines:
            number += 1
            if line.strip():
                cells.append(msgspec.json.decode(line, type=Cell))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{file} is damaged on line {number}: {error}.", _MEND) from None
    return Sheet(head).with_cells(cells)
