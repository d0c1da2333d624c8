"""Writing a script's PEP 723 header."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from harness.core.header import About, Header, split_header


def lists_cpu(source: str) -> bool:
    """Whether the header says so itself, which the parsed one cannot tell from the default."""
    return bool(re.search(r"(?m)^# *devices *=[^\]]*cpu", split_header(source)[0]))


def with_header(source: str, header: Header, about: About) -> str:
    """The script under a new header, in place of the one that it may have."""
    old, code = split_header(source)
    if (edit := about.workaround_edit) and edit.old not in code:
        about = msgspec.structs.replace(about, workaround_edit=None)
    lines = list(_keys(header, Header(tool=header.tool)))
    if table := list(_keys(about, About(devices=()) if lists_cpu(old) else About())):
        lines += ["[tool.torch-repro]", *table]
    if not lines:
        return source
    above = old.partition("# /// script")[0]
    return above + "".join(f"# {line}\n" for line in ["/// script", *lines, "///"]) + code


def _keys(values: msgspec.Struct, defaults: msgspec.Struct) -> Iterator[str]:
    usual = msgspec.to_builtins(defaults)
    for key, value in msgspec.to_builtins(values).items():
        if value != usual[key]:
            yield f"{key} = {_toml(value)}"


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + " }"
    if isinstance(value, int):
        return str(value).lower()
    if not isinstance(value, str):
        return f"[{', '.join(map(_toml, value))}]"
    text = re.sub(r'["\\]', r"\\\g<0>", value)
    return '"' + "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in text) + '"'
