"""Print docs/reference.md, from the help of the commands themselves."""

from collections.abc import Iterable, Iterator
from typing import Any

from typer import Context
from typer.main import get_command

from torch_repro._answer.markdown import escape, grid
from torch_repro._cli.app import Topic, under_headings, with_all_commands
from torch_repro._cli.flags import Group

LEAD = """\
# Commands and flags

Each command has its own flags in a table, and then names its [shared flags](#shared-flags).
`nox -s reference` writes this page from the code."""
OWN = "own"


def commands(group: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for members in under_headings(group.commands.values(), OWN, Topic).values():
        for command in members:
            if hasattr(command, "commands"):
                yield from commands(command, f"{command.name} ")
            else:
                yield prefix + command.name, command


def table(records: Iterable[tuple[str, str]]) -> str:
    rows = [[f"`{flag}`".replace("|", r"\|"), escape(text)] for flag, text in records]
    return grid(["Flag", "Meaning"], rows)


def sections() -> Iterator[str]:
    shared: dict[str, list[tuple[str, str]]] = {heading: [] for heading in Group}
    for name, command in commands(get_command(with_all_commands())):
        yield f"## {name}"
        yield escape(" ".join(command.help.partition("\n\n")[0].split()))
        lines = []
        for heading, flags in under_headings(command.params, OWN, Group).items():
            records = [flag.get_help_record(Context(command)) for flag in flags]
            if heading == OWN:
                yield table(records)
                continue
            shared[heading] += records
            names = " ".join(f"`{flag.split()[0]}`" for flag, _ in records)
            lines.append(f"- [{heading}](#{heading.lower().replace(' ', '-')}): {names}")
        yield "\n".join(lines)
    yield "## Shared flags"
    for heading, records in shared.items():
        yield f"### {heading}"
        yield table(dict.fromkeys(records))


print(LEAD, *sections(), sep="\n\n")
