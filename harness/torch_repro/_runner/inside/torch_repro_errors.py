"""Gather the facts about an exception. _verdict/facts.py says what each one means."""

from __future__ import annotations

import ast
import linecache
import os
import re
import signal
import sys
import types
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from opcode import opname
from typing import Any

MESSAGE_LIMIT = 50_000
TELLING_CALLS = ("print", "write", "debug", "info", "warn", "error", "exit", "fail", "assert")
CHECKERS = (
    "torch.testing",
    "torch.autograd.gradcheck",
    "torch._assert",
    "torch._check",
    "numpy.testing",
    "unittest.case",
    "unittest.mock.assert",
    "_pytest.outcomes",
)
TORCHRUN_ERRORS = "torch.distributed.elastic.multiprocessing.errors"
STANDARD_MODULES = getattr(sys, "stdlib_module_names", {"builtins"})


def text_of(error: BaseException, limit: int = MESSAGE_LIMIT) -> dict[str, Any]:
    kind = type(error)
    module = "" if kind.__module__ in ("builtins", "__main__") else f"{kind.__module__}."
    try:
        message = str(error)
    except Exception:
        message = "<the message cannot be printed>"
    if len(message) > limit:
        message = f"{message[: limit // 2]}\n[…]\n{message[-limit // 2 :]}"
    message = message.encode(errors="backslashreplace").decode()
    return {"name": module + kind.__qualname__, "message": message}


def describe(
    error: BaseException, is_own: Callable[[str], bool], limit: int = MESSAGE_LIMIT
) -> dict[str, Any]:
    found = {**describe_alone(error, is_own, limit), "rank": failed_rank(error)}
    for name, earlier in (("cause", error.__cause__), ("context", error.__context__)):
        if earlier is not None:
            found[name] = describe_alone(earlier, is_own, limit)
    return found


def own_rank() -> int | None:
    rank = os.environ.get("RANK", "")
    return int(rank) if rank.isdecimal() else None


def rank_to_name() -> int | None:
    """A failure names its rank only if there are several. Many a script sets RANK=0 for itself."""
    count = os.environ.get("WORLD_SIZE", "")
    return own_rank() if count.isdecimal() and int(count) > 1 else None


def failed_rank(error: BaseException) -> int | None:
    """A launcher's own error names the rank. torchrun's lists those that it then ended too."""
    if type(error).__module__ == "torch.multiprocessing.spawn":
        return getattr(error, "error_index", None)
    if type(error).__module__ != TORCHRUN_ERRORS:
        return rank_to_name()
    ranks = [rank for rank, status in rank_statuses(error).items() if status != -signal.SIGTERM]
    return ranks[0] if len(ranks) == 1 else None


def rank_statuses(error: BaseException) -> dict[int, int]:
    """torchrun's error holds the exit status of each rank that failed."""
    failures = getattr(error, "failures", {}) if type(error).__module__ == TORCHRUN_ERRORS else {}
    return {rank: failure.exitcode for rank, failure in failures.items()}


def describe_alone(
    error: BaseException, is_own: Callable[[str], bool], limit: int
) -> dict[str, Any]:
    found = text_of(error, limit)
    traces, trace = [], error.__traceback__
    while trace:
        module = str(trace.tb_frame.f_globals.get("__name__"))
        if module.partition(".")[0] != "torch_repro_watcher":  # this tool's own
            traces.append(trace)
        trace = trace.tb_next
    if not traces:
        return found
    own = [t for t in traces if t.tb_lineno and is_own(t.tb_frame.f_code.co_filename)]
    last = traces[-1].tb_frame
    is_raise = "RAISE" in opname[last.f_code.co_code[traces[-1].tb_lasti]]
    found["raised_in"] = f"{last.f_globals.get('__name__')}.{last.f_code.co_name}"
    if not own:
        return found
    frames = [trace.tb_frame for trace in traces[traces.index(own[-1]) + 1 :]]
    below = sorted({str(frame.f_globals.get("__name__")) for frame in frames})
    if not frames:
        found["raised_in"] = "raise" if is_raise else "call"
    operation = failed_operation(own[-1])
    if is_check(error, is_raise, found["raised_in"], below):
        found["raised_by"] = "check"
    elif operation:
        found["call"] = operation.col_offset, operation.end_col_offset
    if not frames and not is_raise and is_from_python(error, own[-1], operation):
        found["raised_by"] = "script"
    places = [(trace.tb_frame.f_code.co_filename, trace.tb_lineno) for trace in own]
    words, strings = (set().union(*sets) for sets in zip(*map(spelt_in, dict(places))))
    passed = strings_passed(own[-1].tb_frame, frames[:1])
    return {
        **found,
        **missing_from(error),
        "places": list(dict.fromkeys(places)),
        "in_script": all(frame.f_code.co_name == "__getattr__" for frame in frames),
        "below": below,
        "words": sorted(set(re.findall(r"\w+", found["message"])) & (words | passed)),
        "strings": sorted(text for text in strings | passed if text in found["message"]),
    }


def is_check(error: BaseException, is_raise: bool, raised_in: str, below: list[str]) -> bool:
    """Tell whether the user's code asserted, raised or left, itself or through a checking call."""
    if isinstance(error, SystemExit):
        return below in ([], ["_sitebuiltins"])
    callers = [
        name for name in below if name.startswith("torch.") and not name.startswith(CHECKERS)
    ]
    return is_raise and raised_in.startswith(("raise", *CHECKERS)) and not callers


def is_from_python(error: BaseException, trace: types.TracebackType, operation: Any) -> bool:
    """Tell Python's own error from that of a library's compiled code, which has no frame either.

    Where both raise the same type, Python did it if no object of a library took part.
    """
    if type(error) not in (TypeError, ValueError, IndexError):
        return type(error) in (KeyError, ZeroDivisionError, UnboundLocalError)
    frame = trace.tb_frame
    names = re.findall(r"\w+", linecache.getline(frame.f_code.co_filename, trace.tb_lineno))
    if operation:
        operand = getattr(operation, "func", getattr(operation, "value", operation))
        names = [node.id for node in ast.walk(operand) if isinstance(node, ast.Name)]
    values = {**frame.f_globals, **frame.f_locals}
    modules = (module_of(values[name]) for name in names if name in values)
    return all(module.partition(".")[0] in STANDARD_MODULES for module in modules)


def failed_operation(trace: types.TracebackType) -> Any:
    """Find the call, operator or subscript that failed. Python 3.11 and later can tell.

    They agree on where such an instruction ends, but not on where it starts.
    """
    code = trace.tb_frame.f_code
    positions: Any = getattr(code, "co_positions", tuple)()
    span: Any = next(islice(positions, trace.tb_lasti // 2, None), [None])
    if None in span:
        return None
    line, end_line, column, end_column = span
    found = None
    for node in ast.walk(tree_of(code.co_filename)):  # the innermost comes last
        if isinstance(node, (ast.Call, ast.BinOp, ast.Subscript)):
            has_end = (node.end_lineno, node.end_col_offset) == (end_line, end_column)
            found = node if has_end and (node.lineno, node.col_offset) <= (line, column) else found
    return found


def missing_from(error: BaseException) -> dict[str, object]:
    """Python 3.10 and later say which attribute was missing, and from which object."""
    if isinstance(error, OSError) and type(error.filename) is str:
        return {"missing": error.filename}
    if not isinstance(error, AttributeError) or type(getattr(error, "name", None)) is not str:
        return {}
    owner: Any = error.obj
    if type(owner) is types.ModuleType:
        return {"missing": error.name, "owners": [module_of(owner)]}
    kinds = (owner if issubclass(type(owner), type) else type(owner)).__mro__
    return {"missing": error.name, "owners": [f"{k.__module__}.{k.__name__}" for k in kinds]}


def module_of(value: Any) -> str:
    # isinstance() would run the code of proxies.
    if type(value) is types.ModuleType:
        return str(vars(value).get("__name__"))
    is_function = issubclass(type(value), (types.FunctionType, types.BuiltinFunctionType, type))
    return str((value if is_function else type(value)).__module__)


def strings_passed(caller: types.FrameType, callees: list[types.FrameType]) -> set[str]:
    """Find the strings and paths in the user's last frame, and in the arguments of its call."""
    values = [value for name, value in caller.f_locals.items() if name != "__doc__"]
    for callee in callees:
        code, held = callee.f_code, callee.f_locals
        count = code.co_argcount + code.co_kwonlyargcount + bin(code.co_flags & 0b1100).count("1")
        for value in map(held.get, code.co_varnames[:count]):  # the bits are for * and **
            items: Any = value.values() if type(value) is dict else value
            values += items if type(value) in (tuple, list, dict) else [value]
    texts = (v for v in values if type(v) is str or module_of(type(v)).startswith("pathlib"))
    return set(map(str, texts)) - {""}


@lru_cache(maxsize=16)
def tree_of(file: str) -> ast.Module:
    with suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse("".join(linecache.getlines(file)))
    return ast.parse("")


@lru_cache(maxsize=64)
def spelt_in(file: str) -> tuple[set[str], set[str]]:
    """Find a file's words and its strings, apart from comments and what it says to its reader."""
    words: set[str] = set()
    strings: set[str] = set()
    pending: list[tuple[ast.AST, bool]] = [(tree_of(file), False)]
    while pending:
        node, is_prose = pending.pop()
        texts = {value for _, value in ast.iter_fields(node) if isinstance(value, str)}
        if type(node).__name__ not in ("Str", "Constant"):
            words.update(*(text.split(".") for text in texts))
        elif not is_prose:
            strings |= texts - {""}
        pending += [
            (part, holds_prose(node, part, is_prose)) for part in ast.iter_child_nodes(node)
        ]
    return words | set(re.findall(r"\w+", " ".join(strings))), strings


def holds_prose(node: ast.AST, part: ast.AST, is_prose: bool) -> bool:
    """Tell whether the strings in a node's part are a docstring, a message or printed text."""
    if isinstance(node, ast.Assert):
        return part is node.msg
    if isinstance(node, ast.Call):
        name: str = getattr(node.func, "id", "") or getattr(node.func, "attr", "")
        is_message = name == "format" or name.endswith(("Error", "Exception", "Exit"))
        return name.startswith(TELLING_CALLS) or (is_prose and is_message)
    return is_prose or isinstance(node, (ast.Expr, ast.Raise))
