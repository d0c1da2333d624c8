"""`merge` and `publish`: joining results, and writing them out for people."""

from collections.abc import Sequence
from pathlib import Path

from torch_repro._common.errors import InputError
from torch_repro._common.files import write_atomically
from torch_repro._results.folder import ResultsFolder
from torch_repro._results.table import Change, changes, make_table
from torch_repro._table import markdown
from torch_repro._table.manifest import write_site
from torch_repro._table.site import Addresses, site_files


def merge(shards: Sequence[Path], into: Path) -> tuple[list[Change], list[str]]:
    """Returns the changed verdicts, and the repros whose cells of an older script were dropped."""
    others = [results for shard in shards for results in ResultsFolder(shard).read_shards()]
    before, after = ResultsFolder(into).merge(others)
    outdated = set()
    for results in (before, *others):
        for name, file in results.repros.items():
            if not all(map(after.repros[name].header.is_current, file.cells)):
                outdated.add(name)
    return list(changes(make_table(before), make_table(after))), sorted(outdated)


def publish(
    results: Path, out: Path, readme: Path | None = None, site_url: str = "", repository: str = ""
) -> int:
    """Write the site, and return its number of repros. Only our own files are ever replaced."""
    addresses = Addresses(site_url, repository)
    table = make_table(ResultsFolder(results).read_existing())
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is not a folder.", "Give --out a folder.")
    if readme and not readme.is_file():
        raise InputError(f"{readme} is not a file.", "Give --readme a Markdown file.")
    if readme and readme.resolve().suffix == ".py":
        raise InputError(f"{readme} is a script.", "Give --readme a Markdown file.")
    document = markdown.with_table(_read(readme), table, str(readme)) if readme else ""

    write_site(out, dict(site_files(table, addresses)))
    if readme:
        mode = readme.stat().st_mode
        write_atomically(readme.resolve(), document.encode())
        readme.chmod(mode)
    return len(table.rows)


def _read(readme: Path) -> str:
    """With its line ends as they are."""
    try:
        return readme.read_bytes().decode()
    except UnicodeDecodeError:
        raise InputError(f"{readme} is not UTF-8 text.", "Save it as UTF-8.") from None
