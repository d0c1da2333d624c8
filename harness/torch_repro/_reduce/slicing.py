"""Choose the recorded steps that a script needs in order to reach the parting."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

from torch_repro._reduce.parting import Parting
from torch_repro._reduce.recording import Recording, Step, references

_SETS_STATE = re.compile(r"[\w.]*(\bset_|seed|\badd_|\bregister|\binit_|\buse_)\w*\(")
_ALWAYS_SET = re.compile(r"[\w.]*\.(manual_seed|init_process_group)\(")
_CONTAINERS = ("list", "tuple", "dict", "ordered_dict")
_CHECKS = re.compile(r"[\w.]*(\.testing\.|assert|gradcheck)")
_BACKWARD = re.compile(r"[^(]*\.backward\(")


class Depth(IntEnum):
    """How much of the past a script repeats. What it leaves out is replaced by stand-ins."""

    NEAR = 0  # the objects that the last step uses, without tensors' history or global state
    GRAPH = 1  # also the autograd graph, and what changed any part of those objects
    HISTORY = 2  # also the steps that computed each value
    ALL = 3  # every step, so that the same random numbers are drawn


class Copied(IntEnum):
    """Which of the code that torch calls back is copied. For the rest, its own steps stand."""

    NOTHING = 0
    ALL_BUT_FORWARD = 1
    ALL = 2


@dataclass(frozen=True)
class Slice:
    bad: Recording
    good: Recording
    parting: Parting
    depth: Depth
    copied: Copied

    @cached_property
    def last(self) -> Step:
        """The parting's step, or else the call into torch whose copied code leads to it."""
        step = self.parting.step
        return [step, *(s for s in self.bad.enclosing(step) if not self._is_opened(s))][-1]

    @cached_property
    def ending(self) -> str | None:
        """The script's last statement, unless it cannot be written."""
        code = self.parting.check or self.last.code
        if not code or (self.parting.check and self.last is not self.parting.step):
            return None
        return code if all(number in self.written for number in references(code)) else None

    @cached_property
    def sample(self) -> str | None:
        """The structure of the file that the last step loads, as the good release saw it."""
        return self.good.samples.get(self.last.site)

    @cached_property
    def written(self) -> dict[int, str]:
        """Give the code that each usable step gets: its own, another's result, or a stand-in."""
        written = {
            step.number: "" if self.copied else step.like or ""
            for step in self.bad.steps.values()
            if step.kind == "definition" and (step.definition if self.copied else step.like)
        }
        for step in self.past:
            if self._can_repeat(step) and all(number in written for number in step.uses):
                is_cut = step.like and step.uses and self._is_cut(step)
                written[step.number] = (step.like if is_cut else step.code) or ""
            elif step.same in written and step.kind != "exit":
                written[step.number] = f"«{step.same}»"
            elif step.like and step.kind != "definition":
                written[step.number] = step.like
        return written

    @cached_property
    def past(self) -> list[Step]:
        """The values of copied code were noted at the end of the run, and are needed first."""
        steps = [step for step in self.bad.steps.values() if step.kind != "definition"]
        end = max(self.bad.turns)
        late = [step for step in steps if step.number > end and step.kind in ("made", "state")]
        return late + sorted((s for s in steps if s.number < self.last.number), key=self._turn)

    def _turn(self, step: Step) -> tuple[int, int]:
        """A call that only passes on the result of a step within it comes after that step."""
        source = step
        while self._is_opened(source) and source.same and source.same > source.number:
            source = self.bad.steps[source.same]
        return source.number, -step.number

    def chosen(self) -> set[int]:
        """Go backwards, until the copied code asks for no more values."""
        chosen = set(references(self.ending or ""))
        while True:
            count, following = len(chosen), self.last.number
            self._add_definitions(chosen)
            groups = set(map(self._group, chosen))
            for step in reversed(self.past):
                if step.number in chosen or self._matters(step, groups, following):
                    uses = [step.number, *references(self.written[step.number])]
                    chosen.update(uses)
                    groups.update(map(self._group, uses))
                    following = self._turn(step)[0]
            if len(chosen) == count:
                return chosen

    def is_repeated(self, step: Step) -> bool:
        return self.written.get(step.number) == step.code

    def _add_definitions(self, chosen: set[int]) -> None:
        for number in list(chosen):
            if self.copied and (definition := self.bad.steps[number].definition):
                codes = [*definition.attributes.values()]
                for method in definition.methods:
                    codes += [*method.names.values(), *method.defaults.values()]
                chosen.update(n for n in references(" ".join(codes)) if n in self.written)

    @cached_property
    def _calling_back(self) -> set[int | None]:
        return {step.within for step in self.bad.steps.values() if step.site}

    def _is_opened(self, step: Step) -> bool:
        """Tell whether the steps that were made during this one stand in its place."""
        is_forward = step.kind == "forward" and self.copied < Copied.ALL
        return step.number in self._calling_back and (is_forward or not self.copied)

    def _can_repeat(self, step: Step) -> bool:
        if step.kind == "input":
            return bool(step.content or (self.sample and step.number == self._latest_input))
        if step.kind == "state" and not self.copied:
            return bool(step.uses) and self.bad.steps[step.uses[0]].kind == "made"
        is_inside = not all(map(self._is_opened, self.bad.enclosing(step)))
        return bool(step.code) and not (step.error or is_inside or self._is_opened(step))

    @cached_property
    def _latest_input(self) -> int:
        return max(step.number for step in self.past if step.kind == "input")

    def _is_cut(self, step: Step) -> bool:
        owner = self.bad.steps[step.uses[0]]
        if step.kind == "read" and owner.sort == "object":
            return self.depth is Depth.NEAR and owner.name in _CONTAINERS
        return self.depth is Depth.NEAR or (self.depth is Depth.GRAPH and step.sort != "graph")

    def _matters(self, step: Step, groups: set[int], following: int) -> bool:
        """Tell whether a step whose result is not needed changes something that is."""
        code = step.code or ""
        if not code or not self.is_repeated(step) or _CHECKS.match(code):
            return False
        if step.kind == "enter":
            return following < self.exits.get(step.number, following + 1)
        if self._is_global(step):
            # The library may call it only where the release has it.
            is_on_both = not self.good.steps or self.bad.twin(step, self.good) is not None
            return is_on_both and (self.depth > Depth.NEAR or bool(_ALWAYS_SET.match(code)))
        if self.depth is Depth.ALL and step.kind in ("call", "forward") and step.sort != "plain":
            return True
        return any(self._group(number) in groups for number in self._changed_by(step))

    def _is_global(self, step: Step) -> bool:
        code = step.code or ""
        if step.kind == "write":
            return not re.match(r"(del |setattr\()?«", code)
        is_setter = _SETS_STATE.match(code) or (step.shown == "None" and not step.uses)
        return step.kind == "call" and bool(is_setter)

    def _changed_by(self, step: Step) -> Iterator[int]:
        steps = self.bad.steps
        if step.kind in ("write", "state"):
            yield step.uses[0]
        elif step.kind not in ("call", "forward"):
            return
        elif _BACKWARD.match(step.code or ""):
            yield from self._ancestors(step)
        elif step.shown == "None" or "out=" in (step.code or ""):
            yield from step.uses
        elif step.same in step.uses:
            yield step.same
        elif self._may_change_objects(step):
            yield from (number for number in step.uses if steps[number].sort == "object")

    def _may_change_objects(self, step: Step) -> bool:
        if self.depth is Depth.NEAR:
            return (step.code or "").startswith("next(")
        return self.depth >= Depth.HISTORY or step.sort == "object"

    def _ancestors(self, step: Step) -> set[int]:
        found, pending = set[int](), [step.number]
        while pending:
            uses = set(references(self.written.get(pending.pop(), ""))) - found
            found |= uses
            pending += uses
        return found

    @cached_property
    def exits(self) -> dict[int | None, int]:
        return {step.same: step.number for step in self.past if step.kind == "exit"}

    def _group(self, number: int) -> int:
        return self._groups.get(number, number)

    @cached_property
    def _groups(self) -> dict[int, int]:
        """Group the values that share state, such as a module, its weights and their optimizer."""
        members: dict[int, list[int]] = {}
        for step in filter(lambda step: step.number in self.written, self.past):
            joined = [step.number, *self._shares_with(step)]
            lists = {id(m): m for m in (members.setdefault(n, [n]) for n in joined)}.values()
            largest = max(lists, key=len)
            for other in (each for each in lists if each is not largest):
                largest += other
                members.update(dict.fromkeys(other, largest))
        return {number: group[0] for number, group in members.items()}

    def _shares_with(self, step: Step) -> list[int]:
        uses = references(self.written[step.number])
        uses = [n for n in uses if self.bad.steps[n].sort != "plain"]
        if step.same in uses:
            return [step.same]
        if step.kind == "made":  # such as a file that is opened
            return uses
        if self.depth is Depth.NEAR or (step.sort == "plain" and step.kind != "write"):
            return []
        is_part = step.kind in ("read", "write") or step.sort == "object" or step.is_view
        return uses if is_part or re.match(r"next\(|.*\.(detach|numpy)\(", step.code or "") else []
