"""Give an answer to GitHub Actions: as annotations on the user's lines, and as a step's summary."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from torch_repro._answer.blocks import Block
from torch_repro._answer.markdown import as_comment, as_markdown
from torch_repro._common.text import escape_controls

_IN_MESSAGE = {"%": "%25", "\r": "%0D", "\n": "%0A"}
_IN_PROPERTY = {**_IN_MESSAGE, ":": "%3A", ",": "%2C"}


@dataclass(frozen=True, kw_only=True)
class Annotation:
    level: Literal["error", "warning"]
    title: str
    message: str
    file: str | None = None  # it is relative to the project
    line: int | None = None


def add_to_step_summary(blocks: Iterable[Block]) -> None:
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        _append(Path(path), f"{as_comment(as_markdown(blocks))}\n\n")


def add_annotations(path: Path, annotations: Iterable[Annotation], project: Path) -> None:
    """Add workflow commands to a file. GitHub shows each once a step has printed it."""
    project = project.resolve()
    repositories = (folder for folder in [project, *project.parents] if (folder / ".git").exists())
    top = next(repositories, Path(os.environ.get("GITHUB_WORKSPACE", ".")).resolve())
    _append(path, "".join(_command(annotation, project, top) for annotation in annotations))


def _command(annotation: Annotation, project: Path, top: Path) -> str:
    properties = {}
    if annotation.file:
        properties["file"] = os.path.relpath(project / annotation.file, top)
        properties["line"] = str(annotation.line or 1)
    properties["title"] = annotation.title
    listed = ",".join(f"{name}={_escape(text, _IN_PROPERTY)}" for name, text in properties.items())
    return f"::{annotation.level} {listed}::{_escape(annotation.message, _IN_MESSAGE)}\n"


def _escape(text: str, table: dict[str, str]) -> str:
    return escape_controls(text.translate(str.maketrans(table)))


def _append(path: Path, text: str) -> None:
    with path.open("a", encoding="utf-8") as stream:
        stream.write(text)
