"""Find the functions in one release's Python file, and replace them by another release's."""

import ast
import copy
import textwrap
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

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
    """Functions go by names such as `load` or `Linear.forward`.

    A nested function is part of the one around it. Definitions that share a name, as a property's
    getter and setter do, are one function.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self._lines = [f"{line}\n" for line in text.removesuffix("\n").split("\n")]
        self._tree = syntax.parse_quietly(text)
        self._functions: dict[str, list[syntax.Function]] = defaultdict(list)
        self._classes: dict[str, ast.ClassDef] = {}
        self._index(self._tree, "")

    def __contains__(self, name: str) -> bool:
        return name in self._functions

    def function_at(self, line: int) -> str | None:
        for name, definitions in self._functions.items():
            if any(_span(node).start < line <= _span(node).stop for node in definitions):
                return name
        return None

    @cached_property
    def statements(self) -> dict[int, tuple[str, str]]:
        """For each line number, its function and the first line of its innermost statement."""
        found: dict[int, tuple[str, str]] = {}
        scopes = [(name, node) for name, nodes in self._functions.items() for node in nodes]
        for name, scope in [(MODULE, self._tree), *scopes]:
            for node in ast.walk(scope):  # an inner statement comes after those around it
                if isinstance(node, ast.stmt | ast.excepthandler):
                    lines = range(node.lineno, (node.end_lineno or 0) + 1)
                    found |= dict.fromkeys(lines, (name, self._lines[node.lineno - 1].strip()))
        return found

    def text_of(self, name: str) -> str:
        """Return a function as it is written, without its docstring."""
        texts = []
        for node in self._functions.get(name, ()):
            whole, first = _span(node), node.body[0]
            has_own_lines = ast.get_docstring(node) and first.lineno > node.lineno
            cut = _span(first) if has_own_lines else slice(whole.stop, whole.stop)
            texts += self._lines[whole.start : cut.start] + self._lines[cut.stop : whole.stop]
        return textwrap.dedent("".join(texts))

    def code_of(self, name: str) -> str:
        """Return a function without comments, docstrings, annotations and layout."""
        definitions = copy.deepcopy(self._functions.get(name, []))
        return "\n".join(ast.unparse(_WithoutProse().visit(node)) for node in definitions)

    @cached_property
    def code(self) -> str:
        """The whole file in a form that ignores comments, docstrings, annotations and layout."""
        return ast.dump(_WithoutProse().visit(syntax.parse_quietly(self.text)))

    def can_take(self, name: str, donor: "SourceFile") -> bool:
        """A method needs its class in both files, and a plain function must be in the donor."""
        owner = name.rpartition(".")[0]
        return owner in self._classes and owner in donor._classes if owner else name in donor

    def with_functions_of(self, donor: "SourceFile", names: Collection[str]) -> str:
        """Return the text with the donor's functions, and what they use that only the donor has.

        A function that the donor lacks is removed, so that a method is inherited again.
        """
        functions, statements = self._needed_from(donor, names)
        edits = [edit for name in functions for edit in self._replacing(name, donor)]
        # Defaults and decorators need the new statements before the first function is defined.
        outermost = {name.partition(".")[0] for name in functions}
        starts = (_span(node).start for node in self._tree.body if outermost & _bound_by(node))
        start = next(starts, len(self._lines))
        edits = [*self._placing(statements, start), *edits]
        lines = self._lines.copy()
        for edit in sorted(edits, key=_Edit.order)[::-1]:
            lines[edit.lines] = [edit.text]
        return "".join(lines)

    def _placing(self, statements: list[str], start: int) -> Iterator[_Edit]:
        """Place each statement at `start`, or after what it needs, such as a base class."""
        nodes = reversed(self._tree.body)
        ends = {name: _span(node).stop for node in nodes for name in _bound_by(node)}
        texts: dict[int, str] = defaultdict(str)
        for text in statements:
            node = syntax.parse_quietly(text)
            place = max([start, *(ends.get(name, 0) for name in _names_read_at_once(node))])
            ends |= dict.fromkeys(_bound_by(node), place)
            texts[place] += text
        return (_Edit(slice(place, place), text) for place, text in texts.items())

    def _index(self, parent: ast.AST, prefix: str) -> None:
        for node in ast.iter_child_nodes(parent):
            if isinstance(node, syntax.Function):
                if not any(ast.unparse(d).endswith("overload") for d in node.decorator_list):
                    self._functions[prefix + node.name].append(node)
            elif isinstance(node, ast.ClassDef):
                self._classes[prefix + node.name] = node
                self._index(node, f"{prefix}{node.name}.")
            elif isinstance(node, ast.stmt | ast.excepthandler):
                self._index(node, prefix)

    def _text(self, node: ast.stmt) -> str:
        return textwrap.dedent("".join(self._lines[_span(node)]))

    def _replacing(self, name: str, donor: "SourceFile") -> Iterator[_Edit]:
        own, theirs = self._functions.get(name, []), donor._functions.get(name, [])
        texts = list(map(donor._text, theirs))
        whole = "".join(texts)
        if own:
            if len(own) != len(theirs):  # or else each keeps its place, as in an `if` and an `else`
                texts = ["pass\n"] * (len(own) - 1) + [whole or "pass\n"]
            for node, text in zip(own, texts, strict=True):
                yield _Edit(_span(node), _indented(text, node))
        elif owner := self._classes.get(name.rpartition(".")[0]):
            end = _span(owner).stop
            yield _Edit(slice(end, end), _indented(whole, owner.body[0]))
        else:
            yield _Edit(slice(len(self._lines), len(self._lines)), whole)

    def _needed_from(
        self, donor: "SourceFile", names: Collection[str]
    ) -> tuple[list[str], list[str]]:
        """Return the functions and the methods they need, and statements for their other needs."""
        functions = list(names)
        for name in functions:  # the loop appends to this list
            owner = name.rpartition(".")[0]
            used = _attributes(donor._functions.get(name, ()))
            methods = (f"{owner}.{attribute}" for attribute in sorted(used))
            functions += [m for m in methods if m in donor and m not in self and m not in functions]

        known = {name for node in self._tree.body for name in _bound_by(node)} | set(functions)
        users: list[ast.stmt] = [n for name in functions for n in donor._functions.get(name, ())]
        missing: set[str] = set()
        while more := {name for user in users for name in syntax.all_names(user)} - known - missing:
            missing |= more
            users = [node for node in donor._tree.body if more & _bound_by(node)]
        statements = [node for node in donor._tree.body if missing & _bound_by(node)]
        return functions, [donor._binding_only(missing, node) for node in statements]

    def _binding_only(self, names: set[str], node: ast.stmt) -> str:
        """Return a statement's text. An import loses other names, which this release may lack."""
        if not isinstance(node, syntax.Import):
            return self._text(node)
        node = copy.copy(node)
        node.names = [alias for alias in node.names if syntax.imported_name(alias) in names]
        return ast.unparse(node) + "\n"


class _WithoutProse(ast.NodeTransformer):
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


def _span(node: ast.stmt) -> slice:
    return slice(syntax.first_line(node) - 1, node.end_lineno)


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


def _bound_by(node: ast.AST) -> set[str]:
    """Return the names that a statement at the top of a file defines."""
    match node:
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            return {name}
        case ast.Name(name, ast.Store()):
            return {name}
        case ast.alias():
            return {syntax.imported_name(node)}
        case ast.comprehension():
            return set()
    return {name for child in ast.iter_child_nodes(node) for name in _bound_by(child)}
