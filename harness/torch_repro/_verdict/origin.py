"""Judge the facts of a run: did it meet a failure, or stop before it could?

A missing file, keyword or attribute is no evidence if the script asked for it. If torch came up
with the name by itself, it may be the bug. Stored outcomes are judged again whenever they are read.
"""

import ast
import builtins
import re
import sys
from dataclasses import replace
from pathlib import Path

from torch_repro._common.text import last_line
from torch_repro._script.repro import Repro
from torch_repro._script.syntax import called_name, dotted_name
from torch_repro._verdict.facts import Facts, Raised, Raiser
from torch_repro._verdict.guards import (
    API,
    ARGUMENTS,
    DEVICE,
    Need,
    code_of,
    does_work,
    need_at,
    variable,
)
from torch_repro._verdict.outcome import ENDING_FIELDS, PASS, Ending, Outcome
from torch_repro._verdict.verdict import (
    ABSENT_FILE,
    Evidence,
    evidence_of,
    redacted,
    remedy,
    telling_text,
)

_TORCH = {"torch", "torchgen", "torchvision", "functorch"}
_SKIPS = ("unittest.case.SkipTest", "Skipped", "_pytest.outcomes.Skipped")
_JUDGED = (*ENDING_FIELDS, "next_step", "statements", "places", "call", "raised_in", "caught")
_ARGUMENT_PARSERS = {"argparse", "optparse", "click", "typer", "fire"}
_UNKNOWN_NAME = re.compile(
    r"(?:keyword argument|module 'torch[\w.]*' has no attribute|cannot import name) '(\w+)'"
)
# With these words, TorchScript and Dynamo say that a tensor or a module lacks a name.
_UNKNOWN_TO_COMPILER = re.compile(
    r"""(?: Tensor[^']*'\ object\ has\ no\ attribute(?:\ or\ method)?\ \\?'
      | nonexistent\ attribute\ or\ method\ '(?=\w+'\ of\ type\ 'Tensor)
      | module\ \\?'torch[\w.]*\\?'\ has\ no\ attribute\ \\?'
      | ^object\ has\ no\ attribute\  | [Uu]nknown\ builtin\ op:\ \w+::
      | [Kk]eyword\ argument\ \\?'?
    )(\w+)""",
    re.VERBOSE | re.MULTILINE,
)
_TRACEBACK = re.compile(
    r"Traceback \(most recent call last\):\n(?P<frames>(?: .*\n)++)(?P<error>\w[\w.]*(?::.*|$))",
    re.MULTILINE,
)


def judged(outcome: Outcome, repro: Repro) -> Outcome:
    """Work out how a run ended from its facts. An outcome without facts keeps its ending."""
    facts = outcome.facts
    if outcome.tests:
        return replace(outcome, tests={id: judged(t, repro) for id, t in outcome.tests.items()})
    if facts and (facts.error or outcome.ending in (Ending.EXITED, Ending.SKIPPED)):
        found = _ending(outcome, facts, repro)
        outcome = replace(outcome, **{name: getattr(found, name) for name in _JUDGED})
    if outcome.passed and (caught := _printed_traceback(outcome, repro)):
        return replace(outcome, caught=redacted(caught, repro.declared))
    return outcome


def _ending(outcome: Outcome, facts: Facts, repro: Repro) -> Outcome:
    failure = _failure(facts.error, facts, repro) if facts.error else None
    has_raised = failure and failure.name != "SystemExit"
    tests = list((facts.tests or {}).values())
    skipped = tests.count("skipped")
    if facts.tests is not None and skipped == len(tests) and not has_raised:
        if not tests:
            return _skipped("no test ran", Need("", "Check the tests' names."))
        step = "Give the tests what they ask for, or take out the condition that skips them."
        return _skipped("every test was skipped", Need("", step))
    if failure and failure.origin == "input" and failure.text == "SystemExit: 2":
        return replace(failure, message=last_line(outcome.stderr) or "2")  # a parser printed why
    if outcome.status != 0 or (failure and failure.ending is Ending.SKIPPED):
        return failure or Outcome(Ending.EXITED)
    if has_raised:  # a test failed, and the script's status does not say so
        return replace(PASS, caught=failure)
    if not failure and not facts.checks and (guard := code_of(repro.source).guard):
        return _skipped(f"the script reached no check, past: {ast.unparse(guard[0])}", guard[1])
    shown = outcome.printed_errors
    for error in shown:
        if error.name == "AttributeError" and error.message.startswith("module 'torch"):
            return replace(PASS, caught=Outcome(Ending.RAISED, error.name, error.message))
    if skipped:
        step = f"{skipped} of {len(tests)} tests were skipped: the bug may lie in one of them."
        return replace(PASS, next_step=step)
    step = "It printed an error and went on. If that is the bug, name it with --expect-output."
    return replace(PASS, next_step=step if shown else "")


def _printed_traceback(outcome: Outcome, repro: Repro) -> Outcome | None:
    """Find a traceback through the user's files. A thread or another process may have raised it."""
    folder = outcome.facts.folder if outcome.facts else ""

    def is_own(frame: str) -> bool:
        file = frame.partition('"')[0]
        is_installed = "-packages/" in file or "/lib/python3" in file or file.startswith("<")
        return file.startswith(folder) and not is_installed

    printed = repro.declared.reveal(f"{outcome.stdout}\n{outcome.stderr}")
    for frames, error in reversed(_TRACEBACK.findall(printed)):
        if any(owns := list(map(is_own, frames.split('File "')[1:]))):
            name, _, message = error.partition(": ")
            return Outcome(Ending.RAISED, name, message, in_script=owns[-1])
    return None


def _failure(error: Raised, facts: Facts, repro: Repro) -> Outcome:
    if error.name in _SKIPS:
        return _skipped(error.message, Need(""))
    file, line = error.places[-1] if error.places else (None, 0)
    code = code_of(_source_of(file, repro))
    *around, statement = code.blocks_at(line) or [ast.Pass()]
    ends = [block.body[-1] for block in around if isinstance(block, ast.ExceptHandler)]
    raised_by = _raiser(error, repro)
    if error.context and raised_by != "check" and any(isinstance(e, ast.Raise) for e in ends):
        return _failure(error.context, facts, repro)  # the handler failed before its `raise`

    earlier = error.cause or (error.context if raised_by == "check" else None)
    handled = _failure(earlier, facts, repro) if earlier else None
    is_refused = error.message == "2" and error.packages & _ARGUMENT_PARSERS
    if error.name == "SystemExit" and (is_refused or error.message.lower().startswith("usage")):
        need: Need | None = ARGUMENTS
    elif raised_by != "check":
        own = (part for part in ast.iter_child_nodes(statement) if isinstance(part, ast.expr))
        need = _unmet_need(error, [part for tree in own for part in code.reach(tree)])
        if not need and _is_lost_attribute(error, code.tree, repro):
            need = Need("torch")
    else:
        guard = _condition(error, statement, around[-1] if around else None)
        need = code.lack(*guard, facts.has_gpu) if guard else None
        need = need or (_need_of(handled) if handled else None)
        is_success = error.name == "SystemExit" and error.message in ("", "0", "False")
        if need and (need is DEVICE or (is_success and need.kind in ("api", "input"))):
            reason = handled.headline if handled else guard and ast.unparse(guard[0])
            return _skipped(f"the script left at: {reason}", need)
    lines = [repro.statement_at(line) for file, line in error.places if not file]
    return Outcome(
        Ending.RAISED,
        error.name,
        error.message,
        tuple(dict.fromkeys([line for _, line in error.places] if repro.command else lines)),
        call=error.call,
        places=error.places,
        cause=telling_text(handled) if handled else "",
        in_script=error.in_script,
        raised_in=error.raised_in,
        raised_by=raised_by,
        origin=need.kind if need and need.kind != "device" else "",
        next_step=need.step if need else "",
    )


def _skipped(message: str, need: Need) -> Outcome:
    skipped = Outcome(Ending.SKIPPED, "skipped", message, next_step=need.step)
    return replace(skipped, origin="api") if need is API else skipped


def _need_of(handled: Outcome) -> Need:
    """A check that fails in a handler lacks whatever the handled error says is lacking."""
    if evidence_of(handled) is Evidence.MISSING_API or handled.name == "ImportError":
        return API
    is_blocked = evidence_of(handled) is Evidence.BLOCKED
    return Need("input", remedy(handled)) if is_blocked else Need(handled.origin)


def _source_of(file: str | None, repro: Repro) -> str | bytes:
    if file and (path := repro.path.parent / file) in repro.files and path.is_file():
        return path.read_bytes()
    return repro.source if file == "" else ""


def _raiser(error: Raised, repro: Repro) -> Raiser:
    if repro.command:  # a project is itself a library, which checks only by asserting
        is_assertion = error.name == "AssertionError" or error.raised_in != "raise"
        return "check" if error.raised_by == "check" and is_assertion else "library"
    # No release would give an attribute to a built-in value, or to a class that is the script's.
    module, _, kind = error.owners[0].partition(".") if error.owners else ("", "", "")
    is_data = module == "builtins" and (kind == "NoneType" or hasattr(builtins, kind))
    is_plain = all(owner.startswith(("__main__.", "builtins.")) for owner in error.owners)
    is_own = is_data or (module == "__main__" and is_plain)
    return "script" if is_own and error.raised_in == "call" else error.raised_by


def _condition(
    error: Raised, check: ast.AST, holder: ast.AST | None
) -> tuple[ast.expr, bool] | None:
    """Return the condition that made a check fail or the script leave, and its value."""
    if isinstance(check, ast.Assert) and not isinstance(check.test, ast.Constant):
        return check.test, False
    only_tells = isinstance(check, ast.Assert | ast.Raise) and error.name != "SystemExit"
    if isinstance(holder, ast.If) and (only_tells or not any(map(does_work, ast.walk(check)))):
        return holder.test, check in holder.body
    return None


def _unmet_need(error: Raised, parts: list[ast.AST]) -> Need | None:
    """Explain an error that is no check. `parts` are its statement's, and its variables' values."""
    packages, needs = error.packages, list(map(need_at, parts))
    is_too_short = error.message.startswith(("list index out of", "not enough values", "pop from"))
    if error.in_script and is_too_short and ARGUMENTS in needs:
        return ARGUMENTS
    if error.name == "KeyError" and packages == {"os"}:
        return variable(error.message.strip("'"))
    if "sys.stdin" in map(dotted_name, parts) and not packages & _TORCH:
        step = "Scripts get no standard input. Put the data in the code, or pass it with --data."
        return Need("input", step)
    for part, need in zip(parts, needs, strict=True):
        name = called_name(part) or dotted_name(part)
        is_unset = isinstance(part, ast.Call) and name in ("get", "getenv") and not part.args[1:]
        is_absent = error.in_script and name.endswith(("getattr", "Error"))
        if need and (is_unset or is_absent) and "NoneType" in error.message:
            return need
    return _named_in_torch(error) if packages & _TORCH and not error.in_script else None


def _is_lost_attribute(error: Raised, tree: ast.Module, repro: Repro) -> bool:
    """Tell whether a report's code misses an attribute that it had set itself. That is no API."""
    name = error.message.partition(" object has no attribute ")[2]
    is_reported = repro.about.quotes is not None or name in repro.about.error
    for statement in tree.body if name and is_reported and error.places else []:
        match statement:
            case ast.Assign([ast.Attribute(ast.Name(), attribute)], end_lineno=int(end)):
                if repr(attribute) == name and end < error.places[-1][1]:
                    return True
    return False


def _named_in_torch(error: Raised) -> Need | None:
    """Tell whether a name or a file that torch found missing is the script's, or its own."""
    if error.name.startswith(("RuntimeError", "torch.")):
        unknown = _UNKNOWN_TO_COMPILER.search(error.message)
        if unknown and unknown[1] in error.words:
            return API
    # A worker's traceback has frames that were not recorded.
    if not error.packages - _TORCH <= sys.stdlib_module_names or "Traceback" in error.message:
        return None
    if unknown := _UNKNOWN_NAME.search(error.message):
        return None if unknown[1] in error.words else Need("torch")
    if not ABSENT_FILE.search(f"{error.name}: {error.message}"):
        return None
    if error.raised_in.startswith("subprocess."):
        return Need("input", "torch starts a program that this machine lacks. Install it.")
    words = [error.missing] if error.missing else error.message.replace("'", " ").split()
    paths = [Path(w) for w in words if error.missing or "/" in w or Path(w).suffix]
    parts = {str(part) for path in paths for part in (path, path.name, path.stem, *path.parents)}
    named = {str(Path(text)) for text in error.strings} - {"/", "."}
    return Need("torch") if parts.isdisjoint(named) else None
