"""`merge` joins folders of results, and `publish` writes them out as a site."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from torch_repro._api.record import Record
from torch_repro._api.store import FILE_NAME
from torch_repro._common.errors import InputError
from torch_repro._common.files import write_atomically
from torch_repro._results.folder import ResultsFolder
from torch_repro._results.table import ResultsTable, make_table
from torch_repro._table import markdown
from torch_repro._table.answer import Change, Merge, News, Publication
from torch_repro._table.site import Addresses, site_files
from torch_repro._verdict.history import OLDER
from torch_repro._verdict.verdict import Verdict

_NEWS: dict[tuple[Verdict, Verdict], News] = {
    (Verdict.PASSED, Verdict.REPRODUCED): "newly broken",
    (Verdict.REPRODUCED, Verdict.PASSED): "newly fixed",
}
_MANIFEST = ".torch-repro-files"
"""It has a line for each file that was written: its path, a tab, and a hash of its content."""


def merge(shards: Sequence[Path], into: Path) -> Merge:
    others = [results for shard in shards for results in ResultsFolder(shard).read_shards()]
    before, after = ResultsFolder(into).merge(others)
    outdated = set()
    for results in (before, *others):
        for name, file in results.repros.items():
            if not all(map(after.repros[name].header.is_current, file.cells)):
                outdated.add(name)
    changed = list(changes(make_table(before), make_table(after)))
    return Merge(changes=changed, outdated=sorted(outdated))


def changes(before: ResultsTable, after: ResultsTable) -> Iterator[Change]:
    earlier = {
        (row.name, results.device, results.platform): results.history.verdicts
        for row in before.rows
        for results in row.lanes.values()
    }
    for row in after.rows:
        for lane, results in row.lanes.items():
            old = earlier.get((row.name, results.device, results.platform), {})
            new = results.history.verdicts
            for release, verdict in new.items():
                was_on = release if release in old else results.history.neighbour(release, OLDER)
                if was_on is None:
                    continue
                was = old.get(release) or new.get(was_on)
                if was and was is not verdict:
                    yield Change(
                        news=_NEWS.get((was, verdict), "changed"),
                        repro=row.name,
                        lane=lane,
                        torch=str(release),
                        verdict=verdict,
                        was=was,
                        was_on=str(was_on),
                    )


def publish(
    results: Path, out: Path, readme: Path | None = None, site_url: str = "", repository: str = ""
) -> Publication:
    """Write the site. It replaces only files that an earlier `publish` wrote."""
    addresses = Addresses(site_url, repository)
    table = make_table(ResultsFolder(results).read_existing())
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is not a folder.", "Give --out a folder.")
    if readme and not readme.is_file():
        raise InputError(f"{readme} is not a file.", "Give --readme a Markdown file.")
    if readme and readme.resolve().suffix == ".py":
        raise InputError(f"{readme} is a script.", "Give --readme a Markdown file.")
    document = markdown.with_table(_read(readme), table, str(readme)) if readme else ""

    _write_site(out, dict(site_files(table, addresses, Record(results / FILE_NAME))))
    if readme:
        mode = readme.stat().st_mode
        write_atomically(readme.resolve(), document.encode())
        readme.chmod(mode)
    return Publication(repros=len(table.rows), out=out)


def _read(readme: Path) -> str:
    """Read the text without changing its line ends."""
    try:
        return readme.read_bytes().decode()
    except UnicodeDecodeError:
        raise InputError(f"{readme} is not UTF-8 text.", "Save it as UTF-8.") from None


def _write_site(out: Path, files: Mapping[str, bytes]) -> None:
    """An earlier site's other files are removed, unless somebody has changed them."""
    manifest = out / _MANIFEST
    text = manifest.read_text("utf-8", errors="replace") if manifest.exists() else ""
    old, new = set(text.splitlines()), {_line(name, content) for name, content in files.items()}

    def is_ours(name: str) -> bool:
        path = out / name
        if not path.is_file() or path.is_symlink():
            return False
        return name in old or _line(name, path.read_bytes()) in old  # old sites list only paths

    for name in files:
        if os.path.lexists(out / name) and not is_ours(name):
            raise InputError(
                f"{out / name} is in the way, and publish did not write it as it is now.",
                "Move it away, or give --out a new or empty folder.",
            )
    write_atomically(manifest, "\n".join(sorted(old | new)).encode())
    (out / "repros").mkdir(exist_ok=True)
    for name, content in files.items():
        write_atomically(out / name, content, durable=False)
    for path in [*out.iterdir(), *(out / "repros").iterdir()]:
        name = path.relative_to(out).as_posix()
        is_listed = any(line.startswith(name) for line in old - new)
        if name not in files and is_listed and is_ours(name):
            path.unlink()
    write_atomically(manifest, "\n".join(sorted(new)).encode())


def _line(name: str, content: bytes) -> str:
    return f"{name}\t{hashlib.sha256(content).hexdigest()[:16]}"
