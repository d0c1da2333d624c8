"""From the bytes of a report to a script, with all that was learnt and changed on the way."""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from harness.core.errors import InputError
from harness.core.header import About, parse_header
from harness.intake import cuda, imports, names
from harness.intake.heading import lists_cpu, with_header
from harness.intake.syntax import parse, parsed, refusal
from harness.intake.text import MOST_CODE, decode, refuse_excess


@dataclass(frozen=True)
class Origin:
    """Where the bytes came from."""

    name: str
    source: str = ""
    title: str = ""
    folder: Path | None = None
    """Where the modules beside it are."""


@dataclass(frozen=True)
class Report:
    script: str
    """With a header, if there is anything to say in one."""
    is_script: bool
    """It came as Python, as opposed to text that held some."""
    about: About
    changes: tuple[str, ...]
    notes: tuple[str, ...]
    requirements: tuple[str, ...]
    """The well-known packages that it imports, and that nobody has asked for."""
    beside: tuple[Path, ...]
    """The modules and packages in its folder that it imports."""
    needs_cuda: bool


def read_report(
    data: bytes, origin: Origin, requirements: Sequence[str] = (), cuda_as_cpu: bool = False
) -> Report:
    changes, notes, name = list[str](), list[str](), origin.name
    text = decode(data, name, changes)
    tree = None if _is_notebook(text, name) else parse(text)
    if is_script := isinstance(tree, ast.Module):
        code, told = text, About()
    elif isinstance(tree, SyntaxError) and name.endswith(".py") and len(text) > MOST_CODE:
        raise refusal(tree, name)
    else:
        code, told = _extract(text, origin, changes)
        refuse_excess(len(code))
        tree = parsed(code, f"The code of {name}")
    assert isinstance(tree, ast.Module)
    _refuse_empty(tree, name, is_script or bool(told.error))
    header = parse_header(code, name)
    own, keys = header.tool.torch_repro, ("title", "source", "error", "seen_on")
    about = replace(own, **{key: getattr(own, key) or getattr(told, key) for key in keys})
    supplies = imports.Supplies([*requirements, *header.dependencies], origin.folder)

    if cuda_as_cpu and (mapped := cuda.on_cpu(code, tree, changes, notes)) != code:
        code, about = mapped, replace(about, devices=("cpu",), stand_in=True)
        tree = parsed(code, f"The stand-in for {name}")
    uses_cuda = False
    if len(code) <= MOST_CODE or not is_script:
        code, tree = _completed(code, tree, name, is_script, changes)
        lean = imports.without_unused(code, tree, supplies, about.error, is_script, changes)
        code, tree = lean, tree if lean == code else parsed(lean, name)
        uses_cuda = "cuda" in code and not lists_cpu(code) and cuda.hard_codes_cuda(tree)
    if (
        uses_cuda
        and "is_available" in code
        and not cuda.hard_codes_cuda(tree, autocast_counts=False)
    ):
        uses_cuda = False
        notes.append("CUDA autocast does nothing on the CPU. Without a GPU, add --cuda-as-cpu.")
    modules = imports.needed_modules(tree)
    packages = imports.packages_for(modules, supplies, notes)

    if changes:
        # The copy is UTF-8, whatever the original declared.
        code = re.sub(r"\A((?:.*\n)??[ \t]*#.*?coding[:=][ \t]*)[-\w.]+", r"\1utf-8", code)
        if packages or about != own:
            header = replace(header, dependencies=(*header.dependencies, *packages))
            code = with_header(code, header, about)
    return Report(
        script=code,
        is_script=is_script,
        about=about,
        changes=tuple(dict.fromkeys(changes)),
        notes=tuple(dict.fromkeys(notes)),
        requirements=tuple(packages),
        beside=tuple(path for module in modules for path in supplies.beside(module)),
        needs_cuda=uses_cuda,
    )


def _is_notebook(text: str, name: str) -> bool:
    is_json = re.match(r'\s*\{\s*"', text) and ('"cells"' in text or '"nbformat"' in text)
    return bool(is_json) or name.lower().endswith(".ipynb")


def _extract(text: str, origin: Origin, changes: list[str]) -> tuple[str, About]:
    # A plain script does without these, and without the libraries that they import.
    from harness.intake.blocks import script_in
    from harness.intake.facts import COLOURS, reported_error, title_of
    from harness.intake.markdown import without_comments
    from harness.intake.notebook import read_notebook
    from harness.intake.release import reported_release

    if _is_notebook(text, origin.name):
        code, words = read_notebook(text, origin.name, changes)
    else:
        if (plain := COLOURS.sub("", text)) != text:
            changes.append("Removed a terminal's colour codes.")
        text = plain
        code = script_in(text, origin.name, origin.name.endswith(".py"), changes)
        words = without_comments(text)
    title = origin.title or title_of(words)
    error = reported_error(words) or reported_error(title)
    seen_on = reported_release(f"{words}\n{origin.title}", error)
    about = About(title=title or error, source=origin.source, error=error, seen_on=seen_on)
    return code.strip("\n") + "\n", about


def _refuse_empty(tree: ast.Module, name: str, imports_suffice: bool) -> None:
    def is_inert(statement: ast.stmt) -> bool:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            return not imports_suffice
        value = statement.value if isinstance(statement, ast.Expr | ast.AnnAssign) else statement
        return value is None or isinstance(value, ast.Constant | ast.Dict | ast.Name)

    if all(map(is_inert, tree.body)):
        raise InputError(
            f"{name} holds no code{' but imports' * (not imports_suffice and bool(tree.body))}.",
            "Give a script that fails while the bug lasts, or a report that has one in a block.",
        )


def _completed(
    code: str, tree: ast.Module, name: str, is_script: bool, changes: list[str]
) -> tuple[str, ast.Module]:
    """Add the usual imports, and refuse code that would still prove nothing."""
    undefined = sorted(names.unbound_names(tree)) if is_script else names.undefined_names(tree)
    given = {*imports.USUAL, *["_"] * ("sys.displayhook" in code)}
    names.refuse_gaps(tree, [word for word in undefined if word not in given], name, is_script)
    names.refuse_idle(code, tree, name, is_script)
    if usual := imports.USUAL.keys() & undefined:
        code = imports.with_missing(code, tree, usual, changes)
        return code, parsed(code, name)
    return code, tree
