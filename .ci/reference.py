"""Print docs/reference.md, from the help of the commands themselves."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from typer import Context
from typer.main import get_command

from torch_repro._answer.markdown import escape, grid
from torch_repro._cli.commands import app

LEAD = """\
# Commands and flags

`nox -s reference` writes this page from the code. [Another page](commands.md) has a script's
header, the exit codes and the JSON."""


def commands(group: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{name} ")
        else:
            yield prefix + name, command


def sections() -> Iterator[str]:
    found = dict(commands(get_command(app)))
    takers = defaultdict(list)
    for name, command in found.items():
        for parameter in command.params:
            takers[parameter.get_help_record(Context(command))].append(name)
    rows = defaultdict(list)
    for (flag, text), names in takers.items():
        rows[tuple(names)].append([f"`{flag}`".replace("|", r"\|"), escape(text)])

    for name, command in found.items():
        yield f"## {name}"
        yield escape(" ".join(command.help.partition("\n\n")[0].split()))
        if own := rows.pop((name,), None):
            yield grid(["Flag", "Meaning"], own)
    yield "## Shared flags"
    for group in sorted(rows, key=len):
        yield f"For {', '.join(f'`{name}`' for name in group)}:"
        yield grid(["Flag", "Meaning"], rows[group])


print(LEAD, *sections(), sep="\n\n")
