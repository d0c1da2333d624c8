"""Time the search for the commit on real releases of torch, joined by a made-up history.

Usage: python -m benchmarks.commit_time SCRIPT GOOD BAD FOLDER [--rest-first] [--clone]

The history is written to FOLDER, unless it is there already.
"""

import argparse
import ast
import io
import os
import subprocess
import sys
import tarfile
import tempfile
import uuid
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from packaging.version import Version

import torch_repro
from benchmarks.commits import with_history
from torch_repro._explain.source_file import SourceFile

OTHER_FILES = 20_000
SHARED_COMMITS = 96_000
COMMITS_BETWEEN = 4_000
EDIT_EVERY, VERSION_EVERY = 20, 320
"""So the curing function's file changes 200 times, and the function 13 times."""
PLANTED = 1_000
PADDING = "".join(f"\n\ndef _padding_{n}(x):\n    return x + {n}\n" for n in range(2_000))
PACK = (
    "import os, torch; os.chdir(torch.__path__[0] + '/..');"
    "os.system('find -L torch -name \"*.py\" | tar -ch -T -')"
)

Files = Mapping[str, str | None]
"""None deletes a file."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, kind in {"script": Path, "good": str, "bad": str, "folder": Path}.items():
        parser.add_argument(name, type=kind)
    about = "the rest of torch changes before the planted commit, and not after it"
    parser.add_argument("--rest-first", action="store_true", help=about)
    parser.add_argument("--clone", action="store_true", help="clone FOLDER into the cache")
    given = parser.parse_args()
    folder = given.folder.absolute()
    with tempfile.TemporaryDirectory() as scratch:
        script = Path(scratch, "bug.py")  # no run of it is stored yet
        script.write_text(f"{given.script.read_text()}'{uuid.uuid4()}'\n")
        explain = partial(torch_repro.explain, script, given.good, given.bad)
        curing = [f for f in explain(source="none").functions if f.result.weight > 0]
        if not folder.exists():
            releases = sorted([given.good, given.bad], key=Version)
            names = [f.name for f in curing if f.file == curing[0].file]
            write(folder, history(releases, curing[0].file, names, given.rest_first))
        answer, cost = with_history(explain, folder.as_uri() if given.clone else str(folder))
    print(f"{cost}, at a load of {os.getloadavg()[0]:.1f}. #{PLANTED} was planted.")
    print(answer.summary, *answer.notes)


def history(
    releases: Sequence[str], file: str, names: list[str], rest_first: bool
) -> Iterator[str]:
    """Yield the input of git fast-import. All other Python changes in one commit, so it fits."""
    old, new = map(python_files, releases)
    sources = [SourceFile(old[file]), SourceFile(new[file])]
    rest = PLANTED // 2 if rest_first else PLANTED * 3
    differing = [path for path in {*old, *new} if old.get(path) != new.get(path)]

    def unreleased(files: Mapping[str, str]) -> Files:
        """No file that differs between the releases has either's very text."""
        return {path: files[path] + "\n# main\n" if path in files else None for path in differing}

    def edited(number: int) -> str:
        around, donor = sources[number >= rest], sources[number >= PLANTED]
        text = with_a_mark(around.with_definitions_of(donor, names), names[0], number)
        return f"{text}{PADDING}\n_EDIT = {number}\n"

    yield commit("main", "Start", {other_file(n): "" for n in range(OTHER_FILES)} | old)
    for number in range(SHARED_COMMITS):
        yield commit("main", "Work", {other_file(number): str(number)})
    yield f"reset refs/tags/v{releases[0]}\nfrom refs/heads/main\n"
    yield commit(f"v{releases[0]}", "Release", {"version.txt": releases[0]}, "tags")
    for number in range(COMMITS_BETWEEN):
        files: Files = {other_file(number): f"{number} again"}
        files = unreleased(new if number else old) if number in (0, rest) else files
        files = {**files, file: edited(number)} if number % EDIT_EVERY == 0 else files
        yield commit("main", f"Work (#{number})", files)
    yield f"reset refs/tags/v{releases[1]}\nfrom refs/heads/main\n"
    yield commit(f"v{releases[1]}", "Release", {path: new.get(path) for path in differing}, "tags")


def python_files(release: str) -> dict[str, str]:
    shell = [sys.executable, "-m", "torch_repro", "shell", "--torch", release]
    packed = subprocess.check_output([*shell, "--", "python", "-c", PACK], stdin=subprocess.DEVNULL)
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        return {m.name: f.read().decode() for m in archive if (f := archive.extractfile(m))}


def with_a_mark(text: str, name: str, number: int) -> str:
    """Give a function a statement that does nothing, so that it has a new version."""
    node: ast.AST = ast.parse(text)
    for part in name.split("."):
        node = [n for n in ast.iter_child_nodes(node) if getattr(n, "name", "") == part][-1]
    assert isinstance(node, ast.FunctionDef)
    last, lines = node.body[-1], text.split("\n")
    lines.insert(last.lineno - 1, " " * last.col_offset + f"_mark = {number // VERSION_EVERY}")
    return "\n".join(lines)


def other_file(number: int) -> str:
    number %= OTHER_FILES
    return f"aten/{number % 20}/{number % 600}/{number}.cpp"


def commit(ref: str, title: str, files: Files, kind: str = "heads") -> str:
    def data(text: str) -> str:
        return f"data {len(text.encode())}\n{text}\n"

    head = f"commit refs/{kind}/{ref}\ncommitter A <a@example.org> now\n{data(title)}"
    return head + "".join(
        f"D {path}\n" if text is None else f"M 644 inline {path}\n{data(text)}"
        for path, text in files.items()
    )


def write(folder: Path, commands: Iterator[str]) -> None:
    subprocess.run(["git", "init", "--quiet", "--bare", folder], check=True)
    git = ["git", "-C", str(folder)]
    subprocess.run([*git, "config", "uploadpack.allowFilter", "true"], check=True)
    stream = "".join(commands).encode()
    subprocess.run([*git, "fast-import", "--quiet", "--date-format=now"], input=stream, check=True)


if __name__ == "__main__":
    main()
