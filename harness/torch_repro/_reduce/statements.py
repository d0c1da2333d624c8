"""Cuts of whole statements, and of the blocks around them."""

from collections import Counter
from collections.abc import Iterator

import libcst as cst
from libcst import matchers as m
from libcst.metadata import Assignment, ClassScope

from torch_repro._reduce.script import (
    DEFINITION,
    IMPORT,
    Edit,
    Script,
    assignment,
    body_of,
    without,
)

_RANGE = m.Call(m.Name("range"), [m.Arg()])
_CALLED_BY_TORCH = ("forward", "backward")


def all_unused(script: Script) -> Iterator[Edit]:
    """Imports, definitions and assignments that nothing reads, and all that only they read.

    Any of them may have an effect, so next come the definitions alone.
    """
    for statements in (script.statements, list(filter(_is_definition, script.statements))):
        if gone := _Readers(script).remove_unused(statements):
            yield dict.fromkeys(gone, ())


def unused(script: Script) -> Iterator[Edit]:
    """Each statement that nothing reads, by itself."""
    return ({s: ()} for s in filter(_Readers(script).is_unused, reversed(script.statements)))


def each(script: Script) -> Iterator[Edit]:
    """Each simple statement alone, so that a stretch of them can go together."""
    for statement in script.statements:
        if isinstance(statement, cst.SimpleStatementLine) and not _is_definition(statement):
            yield {statement: ()}


def with_dependents(script: Script) -> Iterator[Edit]:
    """Each statement, with those that could not run without it."""
    for statement in script.callers_first:
        if not _is_definition(statement) or isinstance(script.owner(statement), cst.ClassDef):
            yield dict.fromkeys(_dependents(script, statement), ())


def tails(script: Script) -> Iterator[Edit]:
    """The second half of a long block, which the failure may never let run."""
    blocks = [script.module.body, *(block.body for block in script.find(cst.IndentedBlock))]
    for block in blocks:
        steps = [statement for statement in block if not _is_definition(statement)]
        if len(steps) > 5:
            yield dict.fromkeys(reversed(steps[len(steps) // 2 :]), ())


def one_turn(script: Script) -> Iterator[Edit]:
    """A loop becomes its first turn."""
    for loop in script.find(cst.For):
        first = assignment(loop.target, _first_item(script, loop.iter))
        exits = _exits(script, loop)
        yield {loop: [first, *body_of(script.edited(loop, exits))]}
    for condition in script.find(cst.While):
        yield {condition: body_of(script.edited(condition, _exits(script, condition)))}


def unwrapped(script: Script) -> Iterator[Edit]:
    """A branch in place of its `if`, a body in place of its `with` or `try`; fewer decorators."""
    for statement in script.statements:
        if isinstance(statement, cst.If | cst.With | cst.Try):
            yield {statement: body_of(statement)}
        if isinstance(statement, cst.If) and (other := statement.orelse):
            yield {statement: [other] if isinstance(other, cst.If) else body_of(other)}
            yield {statement: [statement.with_changes(orelse=None)]}
        if isinstance(statement, cst.With) and len(statement.items) > 1:
            for item in statement.items:
                yield {statement: [statement.with_changes(items=without(statement.items, [item]))]}
    yield from ({decorator: ()} for decorator in script.find(cst.Decorator))


def plainer(script: Script) -> Iterator[Edit]:
    """No name for a result that is not read, and a line for each assignment."""
    for line, assign in script.lines(cst.Assign):
        target = assign.targets[0].target
        if not any(own.references for own in script.definitions[line]):
            yield {assign: [cst.Expr(assign.value)]}
        elif isinstance(target, cst.Tuple) and isinstance(assign.value, cst.Tuple | cst.List):
            pairs = zip(target.elements, assign.value.elements, strict=False)
            yield {line: [assignment(name.value, value.value) for name, value in pairs]}
    for result in script.find(cst.Return):
        if result.value:
            yield {result: [cst.Expr(result.value)]}


def imports(script: Script) -> Iterator[Edit]:
    """Names that are not read go. `import torch.optim` stays while `torch.optim` is spelt out."""
    for line in script.statements:
        match line:
            case cst.SimpleStatementLine([cst.Import(names) | cst.ImportFrom(_, [*names]) as step]):
                read = {own.name for own in script.definitions[line] if own.references}
                idle = [n for n in names if (n.evaluated_alias or n.evaluated_name) not in read]
                if len(idle) == len(names):
                    yield {line: ()}
                elif idle:
                    yield {step: [step.with_changes(names=without(names, idle))]}


class _Readers:
    """Which statements nothing reads, as some of them are taken away."""

    def __init__(self, script: Script) -> None:
        self._script = script
        self._gone: set[cst.CSTNode] = set()  # with all that is inside them
        self._mentions = Counter(node.attr.value for node in script.find(cst.Attribute))

    def remove_unused(self, statements: list[cst.BaseStatement]) -> list[cst.BaseStatement]:
        """Those that nothing reads, and then those that only they read, and so on."""
        removed, allowed = [], set(statements)
        while pending := list(filter(self.is_unused, statements)):
            while pending:
                statement = pending.pop()
                if statement in allowed and self.is_unused(statement):
                    removed.append(statement)
                    pending += self._remove(statement)
        return removed

    def is_unused(self, statement: cst.BaseStatement) -> bool:
        if statement in self._gone:
            return False
        definitions = self._script.definitions[statement]
        match statement:
            case cst.SimpleStatementLine([cst.Expr(cst.SimpleString())]):
                return True
            case cst.SimpleStatementLine([cst.Assign([cst.AssignTarget(cst.Attribute() as own)])]):
                return m.matches(own.value, m.Name("self")) and self._mentions[own.attr.value] == 1
            case cst.FunctionDef() | cst.ClassDef():  # its parameters aside
                return not any(self._is_read(own) for own in definitions if own.node is statement)
            case cst.SimpleStatementLine():
                return bool(definitions) and not any(map(self._is_read, definitions))
        return False

    def _is_read(self, definition: Assignment) -> bool:
        if isinstance(definition.scope, ClassScope):
            return self._mentions[definition.name] > 0 or _is_called_unseen(definition.name)
        return not all(use.node in self._gone for use in definition.references)

    def _remove(self, statement: cst.BaseStatement) -> list[cst.BaseStatement]:
        """Returns the statements that it read."""
        script = self._script
        nodes = [node for node in script.find(cst.CSTNode, statement) if node not in self._gone]
        self._gone.update(nodes)
        self._mentions.subtract(n.attr.value for n in nodes if isinstance(n, cst.Attribute))
        return [script.statement_of(s) for node in nodes for s in script.sources.get(node, ())]


def _is_called_unseen(name: str) -> bool:
    return name.startswith(("__", "test")) or name in _CALLED_BY_TORCH


def _is_definition(statement: cst.BaseStatement) -> bool:
    return m.matches(statement, DEFINITION | IMPORT)


def _dependents(script: Script, first: cst.BaseStatement) -> list[cst.BaseStatement]:
    def is_gone(node: cst.CSTNode) -> bool:
        return script.is_within(node, members)

    gone, members = [first], {first}
    for statement in gone:  # it grows meanwhile
        for inner in script.find(cst.BaseStatement, statement):
            for definition in script.definitions.get(inner, ()):
                for use in definition.references:
                    if not is_gone(use.node) and all(map(is_gone, script.sources[use.node])):
                        gone.append(script.statement_of(use.node))
                        members.add(gone[-1])
    return gone


def _first_item(script: Script, items: cst.BaseExpression) -> cst.BaseExpression:
    if m.matches(items, _RANGE):
        return cst.Integer("0")
    if isinstance(items, cst.Tuple | cst.List) and items.elements:
        return items.elements[0].value
    return cst.parse_expression(f"next(iter({script.text(items)}))")


def _exits(script: Script, loop: cst.For | cst.While) -> Edit:
    """Removes the loop's own `break` and `continue`."""
    jumps = [*script.find(cst.Break, loop), *script.find(cst.Continue, loop)]

    def loop_of(jump: cst.CSTNode) -> cst.CSTNode:
        return next(node for node in script.ancestry(jump) if isinstance(node, cst.For | cst.While))

    return {script.statement_of(jump): () for jump in jumps if loop_of(jump) is loop}
