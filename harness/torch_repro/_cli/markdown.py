"""Answers as Markdown, ready to paste into an issue."""

from __future__ import annotations

from torch_repro._answer.markdown import as_comment
from torch_repro._cli.terminal import print_lines


def print_comment(page: str) -> None:
    print_lines([as_comment(page)])
