"""Turn the bytes of a report into a script with a header, and list what was changed."""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from itertools import product
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from torch_repro._common.errors import InputError, syntax_error
from torch_repro._intake import cuda, facts, names, repairs
from torch_repro._intake.blocks import extract_drafts
from torch_repro._intake.interactive import read_notebook, without_pictures
from torch_repro._intake.prose import strip_html_comments
from torch_repro._intake.text import MAX_CODE, MAX_READINGS, Draft, check_limit, decode
from torch_repro._script.header import About, Header, find_header, parse_header
from torch_repro._script.syntax import Import, parse, try_parse

# This matches "# coding: latin-1" on the first or second line.
_CODING_COMMENT = re.compile(r"\A((?:.*\n)??[ \t]*#.*?coding[:=][ \t]*)[-\w.]+")


@dataclass(frozen=True)
class Location:
    """A location says where a report came from."""

    name: str
    source: str = ""
    title: str = ""
    folder: Path | None = None  # the modules beside the report are here
    day: date | None = None  # it was posted on this day


class Report(msgspec.Struct, frozen=True):
    script: str = ""  # it is the code, under a header if there is anything to put in one
    is_script: bool = True  # the input was Python, and not text that held some
    text: str = ""  # it is the whole report as plain text, with a notebook's outputs
    changes: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()  # it imports these well-known packages without listing them
    beside: tuple[Path, ...] = ()  # it imports these modules and packages from its folder
    needs_cuda: bool = False
    refusal: InputError | None = None  # it says why a likelier reading cannot run


@dataclass(frozen=True)
class _Source:
    """A source is what all the readings of a report have in common."""

    location: Location
    text: str
    requirements: Sequence[str]
    cuda_as_cpu: bool
    reported: About | None = None  # it is what the text says of the bug, unless it is all Python


def readings(
    data: bytes, location: Location, requirements: Sequence[str] = (), cuda_as_cpu: bool = False
) -> list[Report]:
    """Return the ways to read a report, likeliest first. A script has exactly one."""
    name = location.name
    changes: list[str] = []
    text = decode(without_pictures(data), name, changes)
    drafts: Sequence[Draft | InputError]
    if _is_notebook(text, name):
        drafts, text = read_notebook(text, name)
    elif _is_script(text, name):
        script = _Source(location, text, requirements, cuda_as_cpu)
        return [_finish(Draft(text, []), script, changes)]
    else:
        text, colour_codes = facts.COLOUR_CODE.subn("", text)
        if colour_codes:
            changes.append("Removed a terminal's colour codes.")
        drafts = extract_drafts(text, name)
        text = strip_html_comments(text)

    source = _Source(location, text, requirements, cuda_as_cpu, _reported(text, location))
    found: dict[str, Report] = {}
    refusal = None
    for draft, guess in product(drafts, (False, True)):
        try:
            if isinstance(draft, InputError):
                raise draft
            report = _finish(draft, source, changes, guess)
            found.setdefault(report.script, report)
        except InputError as error:
            refusal = refusal if found else refusal or error
        if len(found) == (1 if name.endswith(".py") else MAX_READINGS):
            break
    if refusal and not found:
        raise refusal
    notes = (f"A likelier reading cannot run. {refusal}",) if refusal else ()
    return [replace(one, refusal=refusal, notes=notes + one.notes) for one in found.values()]


def _finish(draft: Draft, source: _Source, changes: list[str], guess: bool = False) -> Report:
    """Repair a draft. With `guess`, also make the repairs that the report may not mean."""
    name = source.location.name
    text = source.text
    is_script = source.reported is None
    reported = source.reported or About()
    reported = replace(reported, error=draft.error or reported.error)
    changes = changes + draft.changes
    notes: list[str] = []
    code = draft.code
    if not is_script:
        code = code.strip("\n") + "\n"
        check_limit(len(code))
    tree = parse(code, f"The code of {name}")
    _refuse_empty(tree, name, imports_suffice=is_script or bool(reported.error))
    header = parse_header(code, name)
    about = _fill_in(header.tool.torch_repro, reported)
    requirements = [*source.requirements, *header.dependencies]
    available = names.AvailableModules(requirements, source.location.folder)

    copy = repairs.Copy(name, is_script, code, tree, changes)
    is_checked = len(code) <= MAX_CODE
    if not is_script:
        repairs.drop_version_checks(copy)
        repairs.define_device(copy)
    if guess and not about.error:
        repairs.print_values(copy, text)
    if is_checked:
        repairs.call_uncalled(copy, helpers_too=guess)
        repairs.add_imports(copy)
    if source.cuda_as_cpu:
        on_gpu = copy.code
        copy.edit(cuda.map_to_cpu(copy.code, copy.tree, changes, notes))
        if copy.code != on_gpu:
            about = replace(about, devices=("cpu",), stand_in=True)
    needs_cuda = is_checked and _needs_cuda(copy.code, copy.tree, notes)
    if not is_script:
        copy.edit(names.drop_unused_imports(copy.code, copy.tree, available, about.error, changes))
        repairs.start_ranks(copy, text)
    if guess:
        repairs.use_working_folder(copy)
        repairs.set_variables(copy, text)
    code = copy.code
    modules = names.required_modules(copy.tree)
    packages = names.packages_for(modules, available, notes)

    if changes:
        code = _CODING_COMMENT.sub(r"\1utf-8", code)  # the changed copy is saved as UTF-8
        if packages or about != header.tool.torch_repro:
            header = replace(header, dependencies=(*header.dependencies, *packages))
            code = with_header(code, header, about)
    return Report(
        script=code,
        is_script=is_script,
        text=text,
        changes=tuple(dict.fromkeys(changes)),
        notes=tuple(dict.fromkeys(notes)),
        requirements=tuple(packages),
        beside=tuple(available.imported_files(modules)),
        needs_cuda=needs_cuda,
    )


def _is_script(text: str, name: str) -> bool:
    """Tell whether the whole text is Python. Otherwise its code must be extracted."""
    tree = try_parse(text)
    if isinstance(tree, SyntaxError) and name.endswith(".py") and len(text) > MAX_CODE:
        raise syntax_error(tree, name)
    return isinstance(tree, ast.Module)


def _is_notebook(text: str, name: str) -> bool:
    has_its_keys = '"cells"' in text or '"nbformat"' in text
    return name.lower().endswith(".ipynb") or (has_its_keys and text.lstrip().startswith("{"))


def _reported(text: str, location: Location) -> About:
    title = location.title or facts.reported_title(text)
    # An error under "Expected behavior" may be the one that the author wanted to get.
    places = (facts.without_sections(text, "expected"), title, text)
    error = next(filter(None, map(facts.reported_error, places)), "")
    seen_on = facts.reported_release(f"{text}\n{location.title}", error)
    return About(title=title or error, source=location.source, error=error, seen_on=seen_on)


def _fill_in(about: About, reported: About) -> About:
    """Fill the empty fields of the script's own header from the text around it."""
    return replace(
        about,
        title=about.title or reported.title,
        source=about.source or reported.source,
        error=about.error or reported.error,
        seen_on=about.seen_on or reported.seen_on,
    )


def _refuse_empty(tree: ast.Module, name: str, imports_suffice: bool) -> None:
    has_imports = any(isinstance(statement, Import) for statement in tree.body)
    if any(map(_has_effect, tree.body)) or (has_imports and imports_suffice):
        return
    missing = "no code but imports" if tree.body and not imports_suffice else "no code"
    raise InputError(
        f"{name} holds {missing}.",
        "Give a script that fails while the bug lasts, or a report that has one in a block.",
    )


def _has_effect(statement: ast.stmt) -> bool:
    """Return False for an import, and for text that merely parses, like `RuntimeError: broken`."""
    if isinstance(statement, ast.Expr | ast.AnnAssign):
        return not isinstance(statement.value, ast.Constant | ast.Dict | ast.Name | None)
    return not isinstance(statement, Import)


def _needs_cuda(code: str, tree: ast.Module, notes: list[str]) -> bool:
    if "cuda" not in code or _header_lists_cpu(code) or not cuda.hard_codes_cuda(tree):
        return False
    if "is_available" in code and not cuda.hard_codes_cuda(tree, count_autocast=False):
        notes.append("CUDA autocast does nothing on the CPU. Without a GPU, add --cuda-as-cpu.")
        return False
    return True


def _header_lists_cpu(source: str) -> bool:
    """Tell whether the header's text names the CPU. A parsed header lists it by default too."""
    _, header, _ = find_header(source)
    return bool(re.search(r"(?m)^# *devices *=[^\]]*cpu", header))


def with_header(source: str, header: Header, about: About) -> str:
    """Put the script under a new PEP 723 header, in place of the one that it may have."""
    above, _, code = find_header(source)
    if about.workaround_edit and about.workaround_edit.old not in above + code:
        about = replace(about, workaround_edit=None)
    document = _non_default_fields(header, Header(tool=header.tool))
    defaults = About(devices=()) if _header_lists_cpu(source) else About()
    table = _non_default_fields(about, defaults)
    if table:
        document["tool"] = {"torch-repro": table}
    if not document:
        return source
    import tomlkit  # it is slow to import, and seldom needed

    # splitlines() would also split at a U+2028 inside a string.
    toml = [line for line in tomlkit.dumps(document).split("\n") if line]
    return above + "".join(f"# {line}\n" for line in ["/// script", *toml, "///"]) + code


def _non_default_fields(struct: msgspec.Struct, defaults: msgspec.Struct) -> dict[str, Any]:
    default_fields = msgspec.to_builtins(defaults)
    fields = msgspec.to_builtins(struct)
    return {key: value for key, value in fields.items() if value != default_fields[key]}
