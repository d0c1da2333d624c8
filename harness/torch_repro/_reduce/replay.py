"""Write a slice of a recording as a script."""

import ast
import base64
import builtins
import json
import keyword
import re
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, count

from torch_repro._intake.names import undefined_names
from torch_repro._reduce.copying import copy_of
from torch_repro._reduce.recording import REFERENCE, Step, references
from torch_repro._reduce.slicing import Slice

_MOST_STEPS = 3000
_MODULES = {*sys.stdlib_module_names, "numpy", "torch"}
_RESERVED = {*_MODULES, *dir(builtins), *keyword.kwlist, "values", "rank", "store"}
_IN_PLACE = re.compile(r"^(«\d+» (?:[-+*/%@&|^]|//|\*\*|<<|>>))=")
_NEEDLESS_PASS = re.compile(r"^( +)pass\n+(?=\1\S)", re.MULTILINE)
_VALUES = "values.json"
JOINS_GROUP = "init_process_group("


@dataclass(frozen=True)
class Replay:
    code: str
    files: dict[str, bytes] = field(default_factory=dict)  # these must lie beside it

    def files_for(self, cut: str) -> dict[str, bytes]:
        """Keep only the files and values that a cut-down script still reads."""
        files = {name: content for name, content in self.files.items() if name in cut}
        if _VALUES in files:
            kept = {key: v for key, v in json.loads(files[_VALUES]).items() if repr(key) in cut}
            files[_VALUES] = json.dumps(kept).encode()
        return files


def replay_of(part: Slice, rank: int, ranks: int) -> Replay | None:
    """With several `ranks`, each repeats the steps of this `rank`."""
    if not part.ending or len(chosen := part.chosen()) > _MOST_STEPS:
        return None
    writer = _Writer(part, chosen, rank, ranks)
    try:
        return Replay(writer.script(), writer.files)
    except (SyntaxError, RecursionError):  # a library may name things as Python's syntax cannot
        return None


def _beside(name: str) -> str:
    return f"pathlib.Path(__file__).with_name({name!r})"


class _Writer:
    def __init__(self, part: Slice, chosen: set[int], rank: int, ranks: int) -> None:
        self.part, self.chosen, self.rank, self.ranks = part, chosen, rank, ranks
        self.files: dict[str, bytes] = {}
        self._steps, self._names = part.bad.steps, dict[int, str]()
        self._taken = set(_RESERVED)
        self._read = set(references(part.ending or ""))
        self._read.update(n for number in chosen for n in references(part.written[number]))
        if part.copied and any(self._steps[number].definition for number in chosen):
            for source in part.bad.sources.values():  # its variables must not hide the script's
                self._taken.update(re.findall(r"\b([a-z_]\w*)(?=\s*[=,):])", source))

    def script(self) -> str:
        steps = [self._steps[number] for number in sorted(self.chosen)]
        definitions = [
            copy_of(step.definition, self._name(step.number), self.part.bad.sources, self._filled)
            for step in steps
            if step.definition and self.part.copied
        ]
        body = "\n".join([*definitions, *self._statements()])
        body = _NEEDLESS_PASS.sub("", body)
        wanted = set(re.findall(r"\bvalues\['(\d+)'\]", body))  # copied code may say this too
        values = (step for step in self._steps.values() if step.kind == "value")
        if content := {step.number: step.content for step in values if str(step.number) in wanted}:
            self.files[_VALUES] = json.dumps(content).encode()
            body = f"values = json.loads({_beside(_VALUES)}.read_text())\n{body}"
        modules = _MODULES.intersection(undefined_names(ast.parse(body))) | {"torch"}
        lazy = self.part.bad.needs_import | self.part.good.needs_import
        used = {name for name in lazy if re.search(rf"{re.escape(name)}\b", body)}
        modules |= {name for name in used if not any(o.startswith(f"{name}.") for o in used)}
        imports = sorted(modules, key=lambda name: (name not in sys.stdlib_module_names, name))
        return (
            "".join(f"import {name}\n" for name in imports) + f"\n{ast.unparse(ast.parse(body))}\n"
        )

    def _statements(self) -> Iterator[str]:
        part, blocks = self.part, list[int]()
        for step in part.past:
            if step.kind == "exit" and step.same in blocks:
                del blocks[blocks.index(step.same) :]
            elif step.number in self.chosen:
                yield textwrap.indent(self._statement(step), "    " * len(blocks))
                blocks += [step.number] if step.kind == "enter" and part.is_repeated(step) else []
        ending = self._fill(self._joining(part.ending or ""))
        if part.last.kind == "enter":
            ending = f"with {ending}:\n    pass"
        if part.parting.tolerates and part.last is part.parting.step:
            ending = f"try:\n{textwrap.indent(ending, '    ')}\n"
            ending += f"except {part.parting.tolerates}:\n    pass"
        if (raised := part.parting.step).is_warning:
            ending = f"warnings.simplefilter('error', {raised.error_class})\n{ending}"
        yield textwrap.indent(ending, "    " * len(blocks))

    def _statement(self, step: Step) -> str:
        code = self._joining(self.part.written[step.number])
        if step.kind == "input":
            return self._input(step)
        if step.kind == "enter" and self.part.is_repeated(step):
            target = f" as {self._name(step.number)}" if step.number in self._read else ""
            return f"with {self._fill(code)}{target}:\n    pass"
        if step.same in references(code):  # it works in place, or only passes a value on
            self._names[step.number] = self._name(step.same)
            return "" if REFERENCE.fullmatch(code) else self._fill(code)
        code = self._fill(_IN_PLACE.sub(r"\1", code))
        is_read = step.number in self._read or step.number in self._names
        return f"{self._name(step.number)} = {code}" if is_read else code

    def _input(self, step: Step) -> str:
        name = self._name(step.number)
        if not step.content:
            return f"{name} = {step.code}\ntorch.save({self.part.sample}, {name})"
        file = f"input{len(self.files) + 1}.bin"
        self.files[file] = base64.b64decode(step.content)
        return f"{name} = str({_beside(file)})"

    def _joining(self, code: str) -> str:
        """Start the process group without a launcher."""
        if JOINS_GROUP not in code:
            return code
        if self.ranks == 1:
            return f"{code[:-1]}, store=torch.distributed.HashStore(), rank=0, world_size=1)"
        others = [rank for rank in range(self.ranks) if rank != self.rank]
        return (
            "store = 'file://' + tempfile.mktemp()\n"
            f"rank = next((rank for rank in {others} if not os.fork()), {self.rank})\n"
            f"{code[:-1]}, store, rank=rank, world_size={self.ranks})"
        )

    def _fill(self, code: str) -> str:
        return REFERENCE.sub(lambda match: self._name(int(match[1])), code)

    def _filled(self, code: str) -> str | None:
        return self._fill(code) if self.chosen.issuperset(references(code)) else None

    def _name(self, number: int) -> str:
        step = self._steps[number]
        if step.kind == "definition" and not self.part.copied:
            return self.part.written[number]
        if step.same in references(self.part.written[number]):
            return self._name(step.same)
        if number not in self._names:
            stem = re.sub(r"\W", "_", step.name) or "value"
            stem = "result" if hasattr(builtins, stem) else stem
            names = chain([stem], (f"{stem}{suffix}" for suffix in count(2)))
            self._names[number] = next(name for name in names if name not in self._taken)
            self._taken.add(self._names[number])
        return self._names[number]
