"""Replace the definitions in one release's Python file by another release's."""

import ast
import copy
import difflib
import gc
import textwrap
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from torch_repro._explain.definitions import (
    bound_by,
    definitions_in,
    is_statement,
    only_binding,
    owner_of,
)
from torch_repro._script import syntax

MODULE = "<module>"
"""This name stands for the whole of a file that only one release has."""


@dataclass(frozen=True)
class _Edit:
    lines: slice
    text: str

    def order(self) -> tuple[int, int, int]:
        """Where a class ends, a new method goes before whatever is less indented."""
        indent = len(self.text) - len(self.text.lstrip(" "))
        return self.lines.start, self.lines.stop, -indent


class SourceFile:
    """Its definitions go by the names that definitions.py describes."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._lines = [f"{line}\n" for line in text.removesuffix("\n").split("\n")]
        self._tree = _parse(text)
        self._definitions = definitions_in(self._tree, self._lines)
        self._classes = {
            name: node
            for name, (*_, node) in self._definitions.items()
            if isinstance(node, ast.ClassDef)
        }

    def __contains__(self, name: str) -> bool:
        return name in self._definitions

    def __iter__(self) -> Iterator[str]:
        return iter(self._definitions)

    def definition_at(self, line: int) -> str | None:
        """A class is not returned for the lines of its body."""
        return self._names_by_line.get(line)

    def definitions_of(self, variable: str) -> list[str]:
        """Return the definitions that bind a name, alone or with others."""
        owner, _, own = variable.rpartition(".")
        joint = (name for name in self if ", " in name and owner_of(name) == owner)
        found = [name for name in joint if own in name.rpartition(".")[2].split(", ")]
        return [variable, *found] if variable in self else found

    def is_variable(self, name: str) -> bool:
        """A function, a class and a module that `import` binds are none."""
        return not isinstance(self._definitions[name][0], syntax.Definition | ast.Import)

    def names_in(self, name: str) -> set[str]:
        """Return the variables and attributes that a definition mentions."""
        nodes = [_without_body(node) for node in self._definitions.get(name, ())]
        return _attributes(nodes).union(*map(syntax.all_names, nodes))

    def chains_in(self, name: str) -> set[tuple[str, ...]]:
        """Return each a.b.c that a definition, or an `if` around it, mentions."""
        nodes: list[ast.AST] = [*map(_without_body, self._definitions[name])]
        nodes += [block.test for block, _ in self._branches_around(name)]
        dotted = {syntax.dotted_name(part) for node in nodes for part in ast.walk(node)}
        return {tuple(chain.split(".")) for chain in dotted if chain}

    def conditions_of(self, name: str) -> set[tuple[str, bool]]:
        """Return the test of each `if` around a definition, and what it must give."""
        return {(ast.dump(block.test), is_true) for block, is_true in self._branches_around(name)}

    def imports_of(self, name: str) -> list[syntax.Import]:
        return [node for node in self._definitions[name] if isinstance(node, syntax.Import)]

    @cached_property
    def star_imports(self) -> list[ast.ImportFrom]:
        imports = (node for node in _statements_in(self._tree) if isinstance(node, ast.ImportFrom))
        return [node for node in imports if node.names[0].name == "*"]

    @cached_property
    def statements(self) -> dict[int, tuple[str, str]]:
        """For each line number, its function and the first line of its innermost statement."""
        found: dict[int, tuple[str, str]] = {}
        scopes = [(name, node) for name, nodes in self._definitions.items() for node in nodes]
        for name, scope in [(MODULE, self._tree), *scopes]:
            for node in _statements_in(scope):
                lines = range(node.lineno, (node.end_lineno or 0) + 1)
                found |= dict.fromkeys(lines, (name, self._lines[node.lineno - 1].strip()))
        return found

    def text_of(self, name: str) -> str:
        """Return a definition as it is written, without its docstring."""
        texts = []
        for node in self._definitions.get(name, ()):
            lines = self._text(node, _own_span(node)).splitlines(keepends=True)
            if isinstance(node, syntax.Function) and ast.get_docstring(node):
                start, prose = _span(node).start, _span(node.body[0])
                if prose.start >= node.lineno:
                    del lines[prose.start - start : prose.stop - start]
            texts += lines
        return "".join(texts)

    def code_of(self, name: str) -> str:
        """Return a definition without comments, docstrings, annotations and layout."""
        return "\n".join(map(_code, self._definitions.get(name, ())))

    def differs_from(self, other: "SourceFile", name: str) -> bool:
        """Tell whether two files have other code for a definition. The cheaper tests come first."""
        if (name in self) != (name in other):
            return True
        is_rewritten = self.text_of(name) != other.text_of(name)
        return is_rewritten and self.code_of(name) != other.code_of(name)

    @cached_property
    def code(self) -> str:
        """The whole file in a form that ignores comments, docstrings, annotations and layout."""
        return ast.dump(_WithoutProse().visit(_parse(self.text)))

    def can_take(self, name: str, donor: "SourceFile") -> bool:
        """What lies in a class needs it in both files. No name of a module is ever taken away."""
        if owner := owner_of(name):
            return owner in self._classes and owner in donor._classes
        return name in donor or is_statement(name)

    def with_definitions_of(self, donor: "SourceFile", names: Collection[str]) -> str:
        """Return the text with the donor's definitions, and what they use that only it has.

        A definition that the donor lacks is removed, so that a method is inherited again.
        """
        functions, statements = self._needed_from(donor, names)
        edits = [edit for name in functions for edit in self._replacing(name, donor)]
        # Defaults and decorators need the new statements before the first function is defined.
        first = min((edit.lines.start for edit in edits), default=len(self._lines))
        outermost = {name.partition(".")[0] for name in functions}
        starts = (
            _span(node).start
            for node in self._tree.body
            if outermost & bound_by(node) or first < _span(node).stop
        )
        start = next(starts, len(self._lines))
        edits = [*self._placing(statements, start), *edits]
        lines = self._lines.copy()
        for edit in sorted(edits, key=_Edit.order)[::-1]:
            lines[edit.lines] = [edit.text]
        return "".join(lines)

    def _branches_around(self, name: str) -> Iterator[tuple[ast.If, bool]]:
        for node in self._definitions[name]:
            for block in self._ifs:
                if block.lineno < node.lineno <= (block.end_lineno or 0):
                    yield block, node.lineno <= (block.body[-1].end_lineno or 0)

    @cached_property
    def _ifs(self) -> list[ast.If]:
        return [node for node in _statements_in(self._tree) if isinstance(node, ast.If)]

    def _placing(self, statements: list[str], start: int) -> Iterator[_Edit]:
        """Place each statement at `start`, or after what it needs, such as a base class."""
        ends = self._ends.copy()
        texts: dict[int, str] = defaultdict(str)
        for text in statements:
            node = syntax.parse_quietly(text)
            place = max([start, *(ends.get(name, 0) for name in _names_read_at_once(node))])
            ends |= dict.fromkeys(bound_by(node), place)
            texts[place] += text
        return (_Edit(slice(place, place), text) for place, text in texts.items())

    @cached_property
    def _names_by_line(self) -> dict[int, str]:
        spans = ((n, _own_span(node)) for n, nodes in self._definitions.items() for node in nodes)
        return {line + 1: name for name, span in spans for line in range(span.start, span.stop)}

    @cached_property
    def _ends(self) -> dict[str, int]:
        """For each of the module's names, the end of the first statement that binds it."""
        nodes = reversed(self._tree.body)
        return {name: _span(node).stop for node in nodes for name in bound_by(node)}

    def _text(self, node: ast.stmt, lines: slice | None = None) -> str:
        if isinstance(node, syntax.Import):  # it may be a part of the statement that is written
            return ast.unparse(node) + "\n"
        text = textwrap.dedent("".join(self._lines[lines or _span(node)]))
        has_outdented_line = text[:1].isspace()  # in a comment or a string
        return ast.unparse(node) + "\n" if has_outdented_line and not lines else text

    def _replacing(self, name: str, donor: "SourceFile") -> Iterator[_Edit]:
        own, theirs = self._definitions.get(name, []), donor._definitions.get(name, [])
        if name in self._classes and name in donor._classes:
            ours, header = self._classes[name], donor._classes[name]
            yield _Edit(_own_span(ours), _indented(donor._text(header, _own_span(header)), ours))
        elif not own:
            yield from self._adding(name, theirs, donor)
        elif isinstance(own[-1], syntax.Import):  # it may import other names too
            yield from (self._after(own[-1], donor._text(node)) for node in theirs)
        elif len(own) == len(theirs):  # each keeps its place, as in an `if` and an `else`
            for node, other in zip(own, theirs, strict=True):
                yield _Edit(_span(node), _indented(donor._text(other), node))
        else:
            yield from self._merging(own, theirs, donor)

    def _adding(self, name: str, nodes: list[ast.stmt], donor: "SourceFile") -> Iterator[_Edit]:
        text = "".join(map(donor._text, nodes))
        if owner := self._classes.get(owner_of(name)):
            end = _span(owner).stop
            yield _Edit(slice(end, end), _indented(text, owner.body[0]))
        else:
            yield _Edit(slice(len(self._lines), len(self._lines)), text)

    def _merging(
        self, own: list[ast.stmt], theirs: list[ast.stmt], donor: "SourceFile"
    ) -> Iterator[_Edit]:
        """Leave the statements that both have where they are, as others may depend on that."""
        matcher = difflib.SequenceMatcher(None, [*map(_code, own)], [*map(_code, theirs)], False)
        for action, start, stop, *wanted in matcher.get_opcodes():
            text = "".join(map(donor._text, theirs[slice(*wanted)]))
            if action == "insert":
                yield self._after(own[start - 1], text) if start else self._before(own[0], text)
            elif action != "equal":
                for node in own[start:stop]:
                    new = text if node is own[stop - 1] else ""
                    if not isinstance(node, syntax.Import):
                        yield _Edit(_span(node), _indented(new or "pass\n", node))

    def _before(self, node: ast.stmt, text: str) -> _Edit:
        return _Edit(slice(_span(node).start, _span(node).start), _indented(text, node))

    def _after(self, node: ast.stmt, text: str) -> _Edit:
        """At the top of the file, the text also follows what it needs."""
        needs = () if node.col_offset else _names_read_at_once(syntax.parse_quietly(text))
        end = max([_span(node).stop, *(self._ends.get(name, 0) for name in needs)])
        return _Edit(slice(end, end), _indented(text, node))

    def _needed_from(
        self, donor: "SourceFile", names: Collection[str]
    ) -> tuple[list[str], list[str]]:
        """Return the definitions with the members they need, and statements for the rest."""
        functions = list(names)
        for name in functions:  # the loop appends to this list
            owner = owner_of(name)
            used = _attributes(map(_without_body, donor._definitions.get(name, ())))
            methods = (f"{owner}.{attribute}" for attribute in sorted(used))
            functions += [m for m in methods if m in donor and m not in self and m not in functions]

        known = set(self._ends) | set(functions)
        nodes = [node for name in functions for node in donor._definitions.get(name, ())]
        users = [_without_body(n) if getattr(n, "name", "") in self._classes else n for n in nodes]
        missing: set[str] = set()
        while more := {name for user in users for name in syntax.all_names(user)} - known - missing:
            missing |= more
            users = [node for node in donor._tree.body if more & bound_by(node)]
        statements = [node for node in donor._tree.body if missing & bound_by(node)]
        return functions, [donor._binding_only(missing, node) for node in statements]

    def _binding_only(self, names: set[str], node: ast.stmt) -> str:
        return self._text(only_binding(names, node) if isinstance(node, syntax.Import) else node)


Sources = Mapping[str, SourceFile]
"""These are one release's files, by names such as torch/serialization.py."""


class _WithoutProse(ast.NodeTransformer):
    def generic_visit(self, node: ast.AST) -> ast.AST:
        """Most nodes lie in expressions, and those hold no prose."""
        return node if isinstance(node, ast.expr) else super().generic_visit(node)

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else self.generic_visit(node)

    def visit_arg(self, node: ast.arg) -> ast.arg:
        return ast.arg(node.arg)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST | None:
        if node.value is None:
            return None
        return self.generic_visit(ast.Assign([node.target], node.value, lineno=node.lineno))


def _parse(text: str) -> ast.Module:
    """A tree has no cycles, and looking for them while it grows would triple the time."""
    if not gc.isenabled():
        return syntax.parse_quietly(text)
    gc.disable()
    try:
        return syntax.parse_quietly(text)
    finally:
        gc.enable()


def _statements_in(node: ast.AST) -> Iterator[ast.stmt | ast.excepthandler]:
    """An inner statement comes after those around it."""
    if isinstance(node, ast.stmt | ast.excepthandler):
        yield node
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield from _statements_in(child)


def _span(node: ast.stmt) -> slice:
    return slice(syntax.first_line(node) - 1, node.end_lineno)


def _own_span(node: ast.stmt) -> slice:
    """A class's own lines end where its body starts."""
    if isinstance(node, ast.ClassDef) and node.body[0].lineno > node.lineno:
        return slice(_span(node).start, _span(node.body[0]).start)
    return _span(node)


def _without_body(node: ast.stmt) -> ast.stmt:
    if isinstance(node, ast.ClassDef):
        node = copy.copy(node)
        node.body = [ast.Pass()]
    return node


def _code(node: ast.stmt) -> str:
    return ast.unparse(_WithoutProse().visit(copy.deepcopy(_without_body(node))))


def _indented(text: str, like: ast.stmt) -> str:
    return textwrap.indent(text, " " * like.col_offset)


def _names_read_at_once(node: ast.AST) -> set[str]:
    """Return the names in a statement, without those in the bodies of its functions."""
    if isinstance(node, ast.Name):
        return {node.id}
    later = node.body if isinstance(node, syntax.Function) else []
    children = (child for child in ast.iter_child_nodes(node) if child not in later)
    return {name for child in children for name in _names_read_at_once(child)}


def _attributes(nodes: Iterable[ast.AST]) -> set[str]:
    return {p.attr for node in nodes for p in ast.walk(node) if isinstance(p, ast.Attribute)}
