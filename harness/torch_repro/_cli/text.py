"""Answers and questions for a person at a terminal."""

from __future__ import annotations

from collections.abc import Iterator

from rich.text import Text

Lines = Iterator[Text | str]
