"""These cuts remove whole statements, and the blocks around them."""

from collections import Counter
from collections.abc import Collection, Iterator

import libcst as cst
from libcst import matchers as m
from libcst.metadata import Assignment, ClassScope, MetadataWrapper, PositionProvider

from torch_repro._reduce.tree import (
    DEFINITION,
    IMPORT,
    Edit,
    ScriptTree,
    assignment,
    body_of,
    without,
)

_RANGE = m.Call(m.Name("range"), [m.Arg()])
_EFFECT = m.SimpleStatementLine(
    [m.Expr(m.Call()) | m.Assign([m.AssignTarget(m.Attribute() | m.Subscript())])]
)
_CALLED_BY_TORCH = ("forward", "backward")


def all_unused(script: ScriptTree) -> Iterator[Edit]:
    """Remove the imports, definitions and assignments that nothing reads, and what only they read.

    An assignment may have a side effect, so a second edit removes only imports and definitions.
    """
    for statements in (script.statements, list(filter(_is_definition, script.statements))):
        if gone := _Readers(script).remove_unused(statements):
            yield dict.fromkeys(gone, ())


def unused(script: ScriptTree) -> Iterator[Edit]:
    """Remove one statement that nothing reads."""
    return ({s: ()} for s in filter(_Readers(script).is_unused, reversed(script.statements)))


def each(script: ScriptTree) -> Iterator[Edit]:
    """Remove one simple statement. The search merges these edits to remove a whole stretch."""
    for statement in script.statements:
        if isinstance(statement, cst.SimpleStatementLine) and not _is_definition(statement):
            yield {statement: ()}


def with_dependents(script: ScriptTree) -> Iterator[Edit]:
    """Remove a statement, and those that could not run without it."""
    for statement in script.callers_first:
        if not _is_definition(statement) or isinstance(script.owner(statement), cst.ClassDef):
            yield dict.fromkeys(_dependents(script, statement), ())


def tails(script: ScriptTree) -> Iterator[Edit]:
    """Remove the second half of a long block, which may lie after the failure."""
    blocks = [script.module.body, *(block.body for block in script.find(cst.IndentedBlock))]
    for block in blocks:
        steps = [statement for statement in block if not _is_definition(statement)]
        if len(steps) > 5:
            yield dict.fromkeys(reversed(steps[len(steps) // 2 :]), ())


def one_turn(script: ScriptTree) -> Iterator[Edit]:
    """Replace a loop by its first turn."""
    for loop in script.find(cst.For):
        first = assignment(loop.target, _first_item(script, loop.iter))
        exits = _exits(script, loop)
        yield {loop: [first, *body_of(script.edited(loop, exits))]}
    for condition in script.find(cst.While):
        yield {condition: body_of(script.edited(condition, _exits(script, condition)))}


def unwrapped(script: ScriptTree) -> Iterator[Edit]:
    """Replace an `if`, a `with` or a `try` by one of its blocks, or remove a decorator."""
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


def plainer(script: ScriptTree) -> Iterator[Edit]:
    """Drop the name of a result that is not read, split a tuple assignment, or drop a `return`."""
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


def imports(script: ScriptTree) -> Iterator[Edit]:
    """Remove unused imports. `import torch.optim` stays while `torch.optim` is spelt out."""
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
    """Tracks which statements nothing reads, while some of them are removed."""

    def __init__(self, script: ScriptTree) -> None:
        self._script = script
        self._gone: set[cst.CSTNode] = set()  # the removed statements, and every node in them
        self._mentions = Counter(node.attr.value for node in script.find(cst.Attribute))

    def remove_unused(self, statements: list[cst.BaseStatement]) -> list[cst.BaseStatement]:
        """Remove those that nothing reads, then those that only they read, and so on."""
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
            case cst.FunctionDef() | cst.ClassDef():  # reading a parameter does not count
                return not any(self._is_read(own) for own in definitions if own.node is statement)
            case cst.SimpleStatementLine():
                return bool(definitions) and not any(map(self._is_read, definitions))
        return False

    def _is_read(self, definition: Assignment) -> bool:
        if isinstance(definition.scope, ClassScope):
            return self._mentions[definition.name] > 0 or _is_called_unseen(definition.name)
        return not all(use.node in self._gone for use in definition.references)

    def _remove(self, statement: cst.BaseStatement) -> list[cst.BaseStatement]:
        """Mark a statement as removed, and return the statements that it read."""
        script = self._script
        nodes = [node for node in script.find(cst.CSTNode, statement) if node not in self._gone]
        self._gone.update(nodes)
        self._mentions.subtract(n.attr.value for n in nodes if isinstance(n, cst.Attribute))
        return [script.statement_of(s) for node in nodes for s in script.sources.get(node, ())]


def _is_called_unseen(name: str) -> bool:
    return name.startswith(("__", "test")) or name in _CALLED_BY_TORCH


def _is_definition(statement: cst.BaseStatement) -> bool:
    return m.matches(statement, DEFINITION | IMPORT)


def _dependents(script: ScriptTree, first: cst.BaseStatement) -> list[cst.BaseStatement]:
    def is_gone(node: cst.CSTNode) -> bool:
        return script.is_within(node, members)

    gone, members = [first], {first}
    for statement in gone:  # the loop appends to this list
        for inner in script.find(cst.BaseStatement, statement):
            for definition in script.definitions.get(inner, ()):
                for use in definition.references:
                    if not is_gone(use.node) and all(map(is_gone, script.sources[use.node])):
                        gone.append(script.statement_of(use.node))
                        members.add(gone[-1])
    return gone


def _first_item(script: ScriptTree, items: cst.BaseExpression) -> cst.BaseExpression:
    if m.matches(items, _RANGE):
        return cst.Integer("0")
    if isinstance(items, cst.Tuple | cst.List) and items.elements:
        return items.elements[0].value
    return cst.parse_expression(f"next(iter({script.text(items)}))")


def _exits(script: ScriptTree, loop: cst.For | cst.While) -> Edit:
    """Remove the loop's own `break` and `continue`."""
    jumps = [*script.find(cst.Break, loop), *script.find(cst.Continue, loop)]

    def loop_of(jump: cst.CSTNode) -> cst.CSTNode:
        return next(node for node in script.ancestry(jump) if isinstance(node, cst.For | cst.While))

    return {script.statement_of(jump): () for jump in jumps if loop_of(jump) is loop}


def backward_slice(script: ScriptTree, traceback: Collection[int]) -> str:
    """Keep the statements that the traceback's lines need, and the calls that use only those.

    This first guess may save a hundred runs.
    """
    positions = MetadataWrapper(script.module, unsafe_skip_copy=True).resolve(PositionProvider)
    failing = [s for s in script.statements if positions[s].start.line in traceback]
    around_failure = {node for statement in failing for node in script.ancestry(statement)}
    needed = _needed_by(script, failing, around_failure)

    def may_matter(statement: cst.BaseStatement) -> bool:
        """Find side effects such as `model.eval()`, or `torch.save(state, path)` before a load."""
        functions = (n for n in script.ancestry(statement) if isinstance(n, cst.FunctionDef))
        sources = _sources(script, statement)
        return m.matches(statement, _EFFECT) and all(
            source in needed or m.matches(source, IMPORT) for source in [*functions, *sources]
        )

    needed = _needed_by(script, [*failing, *filter(may_matter, script.statements)], around_failure)
    return script.edited(script.module, {s: () for s in script.statements if s not in needed}).code


def _needed_by(
    script: ScriptTree, statements: list[cst.BaseStatement], around_failure: set[cst.CSTNode]
) -> set[cst.CSTNode]:
    """A class is needed whole, and so is a function unless the failure is inside it."""
    needed: set[cst.CSTNode] = set()
    pending = list(statements)
    while pending:
        statement = pending.pop()
        if statement in needed:
            continue
        needed.add(statement)
        pending += map(script.statement_of, list(script.ancestry(statement))[:-1])
        pending += _sources(script, statement)
        is_whole = isinstance(statement, cst.FunctionDef) and statement not in around_failure
        if is_whole or isinstance(statement, cst.ClassDef):
            pending += map(script.statement_of, script.find(cst.BaseStatement, statement))
    return needed


def _sources(script: ScriptTree, statement: cst.BaseStatement) -> list[cst.BaseStatement]:
    """Return the statements that bind what this one reads outside its own blocks."""
    uses = (n for n in script.find(cst.BaseExpression, statement) if n in script.sources)
    own = (use for use in uses if script.statement_of(use) is statement)
    return [script.statement_of(source) for use in own for source in script.sources[use]]
