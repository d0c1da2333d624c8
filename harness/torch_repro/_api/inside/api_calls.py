"""Find the functions that keep their name but only raise, by calling them."""

from __future__ import annotations

import dis
import inspect
import json
import os
import re
import signal
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from api_signatures import Operators  # type: ignore[import-not-found]

_RAISE = dis.opmap["RAISE_VARARGS"]
_MAY_NOT_RAISE = {
    code for name, code in dis.opmap.items() if re.search("RETURN|YIELD|BACKWARD|ABSOLUTE", name)
}
"""These instructions leave a function, or loop."""
_ARITHMETIC = ("torch.functional", "torch.nn.functional", "torch.tensor", "torch._tensor")
"""The Python functions of these modules do nothing but compute, so they are safe to call."""
_REACHES_A_DEVICE = re.compile(r"cuda|cudnn|miopen|pin|xpu|ipu|mtia|stream|share|backward")
_SAYS_REMOVED = re.compile(r"removed|no longer|deprecated")
_BACKTRACE = re.compile(r"( \([^\n]* at /\S+\))?\n(frame #|Exception raised from)")
_LONGEST_MESSAGE = 700


def message_of(error: object) -> str:
    text = " ".join(_BACKTRACE.split(str(error))[0].split())
    return text if len(text) <= _LONGEST_MESSAGE else text[:_LONGEST_MESSAGE] + "…"


def raised_at(error: BaseException) -> Any:
    """Give the code whose own `raise` statement this came from, if any did."""
    trace: Any = error.__traceback__
    while trace.tb_next:
        trace = trace.tb_next
    code = trace.tb_frame.f_code
    return code if code.co_code[trace.tb_lasti] == _RAISE else None


def refusal_of(function: Any, is_method: bool) -> str:
    """Give the message of a Python function that ends in a `raise`, whatever it gets."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None or not _never_returns(code.co_code):
        return ""
    messages = set()
    for argument in (None, "other"):
        try:
            function(*[argument] * _required(function))
        except BaseException as error:
            is_abstract = is_method and isinstance(error, NotImplementedError)
            messages.add(message_of(error) if raised_at(error) is code and not is_abstract else "")
    return messages.pop() if len(messages) == 1 else ""


def removed_operators(torch: Any, operators: Operators) -> dict[Any, str]:
    """Call each public operator, and give the messages of those that say they are gone."""
    owners = [torch, torch.Tensor, torch.nn.functional]
    owners += [vars(torch)[name] for name in ("linalg", "fft", "special") if name in vars(torch)]
    functions = [
        inspect.getattr_static(owner, name, None)
        for owner in owners
        for name in dir(owner)
        if not name.startswith("_") and not _REACHES_A_DEVICE.search(name)
    ]

    def removal(function: Any) -> str:
        messages = set()
        for arguments in _sample_arguments(torch, operators, function):
            try:
                function(*arguments)
                return ""
            except TypeError:  # the sample does not fit this overload
                continue
            except Exception as error:
                if not _SAYS_REMOVED.search(message_of(error)):
                    return ""
                messages.add(message_of(error))
        return messages.pop() if len(messages) == 1 else ""

    functions = list(filter(inspect.isroutine, functions))
    return {f: text for f, text in zip(functions, _outliving_crashes(removal, functions)) if text}


def _never_returns(bytecode: bytes) -> bool:
    """Before 3.10, Python puts a `return None` that nothing reaches after the last `raise`."""
    before, found, after = bytecode[::2].rpartition(bytes([_RAISE]))
    if not found or _MAY_NOT_RAISE.intersection(before) or len(after) > 2:
        return False
    return all(label <= 2 * len(before) for label in dis.findlabels(bytecode))  # type: ignore[arg-type]


def _required(function: Any) -> int:
    parameters = inspect.signature(function).parameters.values()
    return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters)


def _sample_arguments(torch: Any, operators: Operators, function: Any) -> Iterator[list[object]]:
    for size, dtype in ((2, torch.float32), (3, torch.float64)):
        matrix = torch.eye(size, dtype=dtype)
        if inspect.isfunction(function) and function.__module__ in _ARITHMETIC:
            yield [matrix] * _required(function)
        samples = {"Tensor": matrix, "TensorList": [matrix], "Scalar": 1.0, "double": 1.0}
        samples.update(int64_t=1, SymInt=1, IntList=[1], IntArrayRef=[1], bool=False)
        samples.update(SymIntArrayRef=[1])
        own = [matrix] if inspect.ismethoddescriptor(function) else []
        for overload in operators.overloads(function):
            types = [re.split(r"[?\[]", p.type)[0] for p in overload if not p.has_default]
            if all(name in samples for name in types):
                yield own + [samples[name] for name in types]


def _outliving_crashes(call: Callable[[Any], str], items: Sequence[Any]) -> list[str]:
    """Call it on each item in a forked process. An item that crashes or hangs gives ""."""
    results: list[str] = []
    while len(results) < len(items):
        reading, writing = os.pipe()
        child = os.fork()
        if not child:
            try:
                for item in items[len(results) :]:
                    signal.alarm(20)
                    os.write(writing, json.dumps(call(item)).encode() + b"\n")
            finally:
                os._exit(0)
        os.close(writing)
        with open(reading) as lines:
            results += map(json.loads, lines)
        os.waitpid(child, 0)
        results.append("")
    return results
