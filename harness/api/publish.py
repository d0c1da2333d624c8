"""`merge` and `publish`: joining results, and writing them out for people."""

from collections.abc import Sequence
from pathlib import Path

from harness.core.errors import InputError
from harness.files import write_atomically
from harness.results import markdown
from harness.results.folder import ResultsFolder
from harness.results.site import Addresses, site_files
from harness.results.table import Change, changes, make_table

_MANIFEST = ".torch-repro-files"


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
    document = markdown.with_table(_read(readme), table, str(readme)) if readme else ""

    files = dict(site_files(table, addresses))
    manifest = out / _MANIFEST
    ours = set(manifest.read_text("utf-8").splitlines()) if manifest.exists() else set()
    for name in files.keys() - ours:
        if (out / name).exists():
            raise InputError(
                f"{out / name} is in the way, and publish did not write it.",
                "Give --out a new or empty folder.",
            )
    write_atomically(manifest, "\n".join(sorted(ours | files.keys())).encode())
    (out / "repros").mkdir(exist_ok=True)
    for name, content in files.items():
        write_atomically(out / name, content, durable=False)
    for path in [*out.iterdir(), *(out / "repros").iterdir()]:
        name = path.relative_to(out).as_posix()
        if name in ours and name not in files:
            path.unlink()
    write_atomically(manifest, "\n".join(sorted(files)).encode())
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
