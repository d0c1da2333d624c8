"""A first guess, which may save a hundred runs: only what the failing statement reads."""

from collections.abc import Collection

import libcst as cst
from libcst import matchers as m
from libcst.metadata import MetadataWrapper, PositionProvider

from torch_repro._reduce.script import IMPORT, Script

_EFFECT = m.SimpleStatementLine(
    [m.Expr(m.Call()) | m.Assign([m.AssignTarget(m.Attribute() | m.Subscript())])]
)


def backward_slice(script: Script, traceback: Collection[int]) -> str:
    """The statements that the traceback's lines need, and the calls that use nothing else."""
    positions = MetadataWrapper(script.module, unsafe_skip_copy=True).resolve(PositionProvider)
    failing = [s for s in script.statements if positions[s].start.line in traceback]
    around_failure = {node for statement in failing for node in script.ancestry(statement)}
    needed = _needed_by(script, failing, around_failure)

    def may_matter(statement: cst.BaseStatement) -> bool:
        """Such as `model.eval()`, or `torch.save(state, path)` before a load."""
        functions = (n for n in script.ancestry(statement) if isinstance(n, cst.FunctionDef))
        sources = _sources(script, statement)
        return m.matches(statement, _EFFECT) and all(
            source in needed or m.matches(source, IMPORT) for source in [*functions, *sources]
        )

    needed = _needed_by(script, [*failing, *filter(may_matter, script.statements)], around_failure)
    return script.edited(script.module, {s: () for s in script.statements if s not in needed}).code


def _needed_by(
    script: Script, statements: list[cst.BaseStatement], around_failure: set[cst.CSTNode]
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


def _sources(script: Script, statement: cst.BaseStatement) -> list[cst.BaseStatement]:
    """Those that bind what a statement reads, apart from the statements inside it."""
    uses = (n for n in script.find(cst.BaseExpression, statement) if n in script.sources)
    own = (use for use in uses if script.statement_of(use) is statement)
    return [script.statement_of(source) for use in own for source in script.sources[use]]
