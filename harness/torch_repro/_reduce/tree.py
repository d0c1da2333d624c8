"""Edit a script through a syntax tree that keeps its layout, and tidy that layout afterwards."""

import ast
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar, cast

import libcst as cst
from libcst import matchers as m
from libcst.metadata import (
    Assignment,
    MetadataWrapper,
    ParentNodeProvider,
    ScopeProvider,
)

N = TypeVar("N", bound=cst.CSTNode)
Edit = Mapping[Any, Sequence[cst.CSTNode]]
"""An edit maps nodes to their replacements. Only a statement may have several, or none."""

IMPORT = m.SimpleStatementLine([m.Import() | m.ImportFrom()])
DEFINITION = m.FunctionDef() | m.ClassDef()
_ATOMS = (cst.Name, cst.Attribute, cst.Call, cst.Subscript, cst.BaseNumber, cst.SimpleString)
_DISPLAYS = (cst.List, cst.Dict, cst.Set, cst.BaseComp)
_HOLDERS = (cst.Arg, cst.BaseSmallStatement, cst.Element, cst.DictElement, cst.Index)
_WIDTH = 88


class ScriptTree:
    def __init__(self, code: str) -> None:
        self.code = code
        self.module = cst.parse_module(code)
        wrapper = MetadataWrapper(self.module, unsafe_skip_copy=True)
        self.parents = wrapper.resolve(ParentNodeProvider)
        self._scopes = wrapper.resolve(ScopeProvider)
        self._texts: dict[cst.CSTNode, str] = {}
        self._children: dict[cst.CSTNode, list[cst.CSTNode]] = defaultdict(list)
        for child, parent in self.parents.items():
            self._children[parent].append(child)

    def find(self, kind: Callable[..., N], within: cst.CSTNode | None = None) -> Iterator[N]:
        """Yield the nodes of one kind in the order of the text, the outermost first."""
        pending = [within or self.module]
        while pending:
            node = pending.pop()
            if isinstance(node, cast("type[N]", kind)):
                yield node
            pending += reversed(self._children[node])

    @cached_property
    def statements(self) -> list[cst.BaseStatement]:
        """All statements at any depth. An `elif` counts as part of its `if`."""
        return [node for node in self.find(cst.BaseStatement) if self._is_in_block(node)]

    @cached_property
    def callers_first(self) -> list[cst.BaseStatement]:
        """The statements, with those of later functions first: a cut there can free the rest."""
        places: dict[cst.CSTNode, int] = {
            statement: place
            for place, statement in enumerate(self.module.body)
            if isinstance(statement, cst.FunctionDef | cst.ClassDef)
        }

        def top(statement: cst.BaseStatement) -> int:
            *_, outermost, _ = self.ancestry(statement)
            return places.get(outermost, len(self.module.body))

        return sorted(self.statements, key=top, reverse=True)

    def lines(self, kind: type[N]) -> Iterator[tuple[cst.BaseStatement, N]]:
        """Yield each simple statement of one kind, paired with the line that holds it."""
        return ((self.statement_of(node), node) for node in self.find(kind))

    def ancestry(self, node: cst.CSTNode) -> Iterator[cst.CSTNode]:
        """Yield the node, its parent, and so on."""
        yield node
        while node in self.parents:
            node = self.parents[node]
            yield node

    def is_within(self, node: cst.CSTNode, others: Collection[cst.CSTNode]) -> bool:
        return any(above in others for above in self.ancestry(node))

    def owner(self, statement: cst.BaseStatement) -> cst.CSTNode | None:
        """Return the class, function or other statement whose block holds a statement."""
        return self.parents.get(self.parents[statement])

    def statement_of(self, node: cst.CSTNode) -> cst.BaseStatement:
        statements = (n for n in self.ancestry(node) if isinstance(n, cst.BaseStatement))
        return next(filter(self._is_in_block, statements))

    @cached_property
    def definitions(self) -> dict[cst.BaseStatement, list[Assignment]]:
        """The names that each statement binds, apart from those that the ones inside it bind."""
        found = defaultdict(list)
        for scope in dict.fromkeys(filter(None, self._scopes.values())):
            for definition in scope.assignments:
                if isinstance(definition, Assignment):
                    found[self.statement_of(definition.node)].append(definition)
        return {statement: found[statement] for statement in self.statements}

    @cached_property
    def sources(self) -> dict[cst.CSTNode, list[cst.CSTNode]]:
        """For each use of a name that the script binds, the nodes that may have bound it."""
        found: dict[cst.CSTNode, list[cst.CSTNode]] = defaultdict(list)
        for definitions in self.definitions.values():
            for definition in definitions:
                for access in definition.references:
                    found[access.node].append(definition.node)
        return dict(found)

    def uses(self, binder: cst.CSTNode) -> list[cst.CSTNode]:
        """Return the nodes that read a definition, a parameter or an assignment's target."""
        definitions = self.definitions[self.statement_of(binder)]
        return [use.node for own in definitions if own.node is binder for use in own.references]

    def text(self, node: cst.CSTNode) -> str:
        if node not in self._texts:
            self._texts[node] = self.module.code_for_node(node).strip()
        return self._texts[node]

    def edited(self, node: N, edit: Edit) -> N:
        on_the_way = {above for changed in edit for above in self.ancestry(changed)}
        return cast("N", node.visit(_Editor(edit, on_the_way)))

    def together(self, edits: Iterable[Edit]) -> Edit:
        """Merge edits into one, and skip each that overlaps an earlier one."""
        merged: dict[cst.CSTNode, Sequence[cst.CSTNode]] = {}
        around: set[cst.CSTNode] = set()
        for edit in edits:
            if not any(node in around or self.is_within(node, merged) for node in edit):
                merged.update(edit)
                around.update(above for node in edit for above in self.ancestry(node))
        return merged

    def replacing(self, old: cst.CSTNode, new: cst.BaseExpression) -> Edit:
        """Replace an expression, and add parentheses if the new one would bind differently."""
        is_safe = isinstance(new, _ATOMS + _DISPLAYS) or isinstance(self.parents[old], _HOLDERS)
        if not new.lpar and (not is_safe or isinstance(new, cst.GeneratorExp | cst.Tuple)):
            new = new.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])
        elif isinstance(old, cst.BaseExpression) and old.lpar and "\n" in self.text(new):
            new = new.with_changes(lpar=old.lpar, rpar=old.rpar)
        return {old: [new]}

    def _is_in_block(self, node: cst.CSTNode) -> bool:
        return isinstance(self.parents[node], cst.Module | cst.IndentedBlock)


class _Editor(cst.CSTTransformer):
    def __init__(self, edit: Edit, on_the_way: set[cst.CSTNode]) -> None:
        self._edit, self._on_the_way = edit, on_the_way

    def on_visit(self, node: cst.CSTNode) -> bool:
        return node in self._on_the_way and node not in self._edit

    def on_leave(self, original_node: cst.CSTNode, updated_node: cst.CSTNode) -> Any:
        nodes = self._edit.get(original_node, [updated_node])
        return nodes[0] if len(nodes) == 1 else cst.FlattenSentinel(nodes)


def body_of(node: Any) -> list[cst.BaseStatement]:
    """Return a compound statement's or a clause's block. `one_statement_a_line` has indented it."""
    return list(node.body.body)


def assignment(target: Any, value: cst.BaseExpression) -> cst.SimpleStatementLine:
    return cst.SimpleStatementLine([cst.Assign([cst.AssignTarget(target)], value)])


def without(items: Sequence[N], unwanted: Sequence[cst.CSTNode]) -> list[N]:
    """Remove some arguments or elements, and keep the comma and the spaces at the list's end."""
    kept = [item for item in items if item not in unwanted]
    if kept:
        ends = ("comma", "whitespace_after_arg", "whitespace_after_param")
        last = items[-1]
        kept[-1] = kept[-1].with_changes(**{n: getattr(last, n) for n in ends if hasattr(last, n)})
    return kept


def count_lines(code: str) -> int:
    """Count the lines that are neither blank nor a comment."""
    return len(re.findall(r"^[ \t]*[^\s#]", code, re.MULTILINE))


def one_statement_a_line(code: str) -> str:
    """Split compound lines, and drop the file's first and last comments, which cuts make untrue."""
    return cst.parse_module(code).visit(_Splitter()).with_changes(header=(), footer=()).code


def tidied(code: str, original: str) -> str:
    """Close the gaps that cuts have left."""
    tidy = cst.parse_module(code).visit(_Tidier(original)).code.strip("\n") + "\n"
    return tidy if ast.dump(ast.parse(tidy)) == ast.dump(ast.parse(code)) else code


class _Splitter(cst.CSTTransformer):
    def leave_SimpleStatementSuite(self, original_node: Any, updated_node: Any) -> Any:
        return cst.IndentedBlock(_lines(updated_node))

    def leave_SimpleStatementLine(self, original_node: Any, updated_node: Any) -> Any:
        return cst.FlattenSentinel(_lines(updated_node)) if updated_node.body[1:] else updated_node


def _lines(node: Any) -> list[cst.SimpleStatementLine]:
    steps = (step.with_changes(semicolon=cst.MaybeSentinel.DEFAULT) for step in node.body)
    return [cst.SimpleStatementLine([step]) for step in steps]


class _Tidier(cst.CSTTransformer):
    def __init__(self, original: str) -> None:
        self._original_lines = " ".join(original.split())

    def leave_SimpleStatementLine(self, original_node: Any, updated_node: Any) -> Any:
        """Put a statement that was edited on one line, if it fits."""
        text = cst.Module([]).code_for_node(updated_node.body[0])
        if "#" in text or " ".join(text.split()) in self._original_lines:
            return updated_node
        joined = re.sub(
            r"\s*\n\s*", " ", re.sub(r"(?<=[(\[{])\s*\n\s*|,?\s*\n\s*(?=[)\]}])", "", text)
        )
        try:
            is_same = ast.dump(ast.parse(joined)) == ast.dump(ast.parse(text))
        except SyntaxError:
            return updated_node
        if is_same and len(joined) <= _WIDTH:
            return updated_node.with_changes(body=cst.parse_statement(joined).body)
        return updated_node

    def leave_IndentedBlock(self, original_node: Any, updated_node: Any) -> Any:
        return updated_node.with_changes(body=_spaced(updated_node.body, 1), footer=())

    def leave_Module(self, original_node: Any, updated_node: Any) -> Any:
        return updated_node.with_changes(body=_spaced(updated_node.body, 2), footer=())


def _spaced(statements: list[Any], around_definitions: int) -> list[cst.BaseStatement]:
    """Put blank lines around definitions and after the imports."""
    spaced = []
    for before, statement in zip([None, *statements], statements, strict=False):
        blank = 0
        if before and (m.matches(before, DEFINITION) or m.matches(statement, DEFINITION)):
            blank = around_definitions
        elif before and m.matches(before, IMPORT) and not m.matches(statement, IMPORT):
            blank = 1
        comments = [line for line in statement.leading_lines if line.comment]
        gap = [cst.EmptyLine(indent=False)] * blank
        spaced.append(statement.with_changes(leading_lines=[*gap, *comments]))
    return spaced
