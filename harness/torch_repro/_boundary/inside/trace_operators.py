"""A watcher that notes each call of an operator, with hashes of its inputs and outputs.

No tensor is held. A step is a call that Python makes, or an operator that the dispatcher runs for
such a call. The settings are:

    method   "modes" sees both kinds, from torch 1.13. "wrappers" sees the calls, on any release.
    files    the user's files, relative to the script's folder
    samples  by a step's number, the output whose values are wanted. The run ends after the last.
"""

from __future__ import annotations

import base64
import ctypes
import functools
import hashlib
import os
import random
import re
import sys
import threading
import types
from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from importlib import import_module
from typing import Any, Dict

MOST_STEPS = 30_000
MOST_BYTES = 10_000_000_000
MOST_VALUES = 65_536  # in a sample
LARGEST_COPY = 8192  # values

torch: Any = import_module("torch")
Step = Dict[str, Any]

# They compute nothing, and are called so often that hashing their tensors would cost the most.
METADATA = re.compile(
    r"__(get|set|delete|len|hash|dir|repr|format|iter|deepcopy|reduce_ex|setstate)__$|_?(is|has)_"
    r"|(size|dim|ndimension|numel|nelement|stride|element_size|data_ptr|get_device)$"
    r"|.*(storage|hook|grad_enabled|subclass|record_function)"
)
UNINITIALISED = re.compile(r"(new_)?empty(_like|_strided|_permuted)?$")
ARITHMETIC = re.compile(r"__(add|sub|mul|div|matmul|pow)__")


class Unreadable(Exception):
    """A value that cannot be hashed, such as a sparse tensor. Nothing is said of its step."""


def without_dispatch_mode() -> Any:
    """It only saves time, so releases that lack it do without."""
    guard: Any = getattr(torch._C, "_DisableTorchDispatch", None)
    return guard() if hasattr(guard, "__enter__") else nullcontext()


def tensors_in(value: object) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from tensors_in(item)


def plain_view(tensor: Any) -> Any:
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    if not is_plain or torch._C._get_tracing_state() or (tensor.numel() and not tensor.data_ptr()):
        raise Unreadable
    view = tensor.detach().dequantize() if getattr(tensor, "is_quantized", 0) else tensor.detach()
    return view.resolve_conj().resolve_neg() if hasattr(view, "resolve_neg") else view


def pieces_of(view: Any) -> Iterator[Any]:
    """Its values in order, as contiguous tensors. A large copy could hide a misuse of memory."""
    if view.is_contiguous() or view.numel() <= LARGEST_COPY:
        yield view.contiguous().cpu()
    else:
        rows = LARGEST_COPY * len(view) // view.numel()
        for part in view.split(rows) if rows else view.unbind():
            yield from pieces_of(part)


def hash_of(data: bytes) -> str:
    return hashlib.sha1(data).hexdigest()[:16]


def hash_of_values(tensor: Any) -> str:
    digest = hashlib.sha1()
    for piece in pieces_of(plain_view(tensor)):
        size = piece.numel() * piece.element_size()
        digest.update((ctypes.c_char * size).from_address(piece.data_ptr()) if size else b"")
    return digest.hexdigest()[:16]


def kind_of(tensor: Any) -> str:
    """Such as "float32[4, 3]"."""
    dtype = str(tensor.dtype).rpartition(".")[2]
    return f"{dtype}{list(tensor.shape)}" + (" that requires grad" if tensor.requires_grad else "")


def spelling_of(value: Any) -> str:
    """An argument, as text that is the same on every release."""
    if isinstance(value, torch.Tensor):
        return kind_of(value) + hash_of_values(value)
    if isinstance(value, (list, tuple)):
        return f"[{','.join(map(spelling_of, value))}]"
    if isinstance(value, slice):
        return "slice" + spelling_of([value.start, value.stop, value.step])
    if isinstance(value, torch.Generator):
        return hash_of_values(value.get_state())
    if type(value).__module__ == "numpy" and hasattr(value, "tobytes"):
        return f"{value.dtype}{value.shape}{hash_of(value.tobytes())}"
    is_literal = value is ... or isinstance(value, (type(None), int, float, complex, str, range))
    if is_literal or type(value).__module__ == "torch":  # a dtype, a device or a layout
        return repr(value)
    raise Unreadable


def sample_of(tensor: Any) -> dict[str, object]:
    flat = plain_view(tensor).reshape(-1)
    if "complex" in str(flat.dtype):
        flat = torch.view_as_real(flat).reshape(-1)
    stride = (flat.numel() - 1) // MOST_VALUES + 1 | 1  # odd, so as not to stay in one column
    values = array("d", flat[::stride].double().tolist())
    return {"values": base64.b64encode(values).decode(), "is_whole": stride == 1}


def gradients_below(roots: object) -> list[Any]:
    """What a backward pass computes, in an order that does not depend on the graph."""
    pending = [tensor.grad_fn for tensor in tensors_in(roots)]
    seen, leaves = set(), []
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            pending += [below for below, _ in node.next_functions]
            if hasattr(node, "variable"):
                leaves.append((node.variable, node.variable.grad))
    return [gradient for _, gradient in sorted(leaves, key=spelling_of)]


def outputs_of(name: str, arguments: tuple[Any, ...], result: object) -> list[Any]:
    if result is None and name == "backward":
        result = gradients_below(arguments[:1])
    elif result is None and name.endswith("_"):  # it works in place
        result = arguments[:1]
    return list(tensors_in(result))


def full_name(function: Any) -> str:
    """Such as aten.mm.default, without the overload where that is not known."""
    if hasattr(function, "overloadpacket"):
        return str(function)
    if isinstance(function, types.FunctionType):
        return f"{function.__module__}.{function.__qualname__}".replace("._tensor.", ".")
    name = ARITHMETIC.sub(r"\1", function.__name__)
    try:
        packet = getattr(torch.ops.aten, name)
    except (AttributeError, RuntimeError):
        return f"torch.Tensor.{name}" if name.startswith("__") else f"torch.{name}"
    overloads = set(packet.overloads()) if hasattr(packet, "overloads") else set()
    return f"aten.{name}.default" if overloads - {"out"} == {"default"} else f"aten.{name}"


class Tracer:
    def __init__(self, script: str, settings: dict[str, Any], note: Callable[..., None]) -> None:
        folder = os.path.dirname(script)
        self.files = {os.path.join(folder, name): name for name in settings["files"]}
        self.samples = {int(number): output for number, output in settings["samples"].items()}
        self.note = note
        self.process = os.getpid()
        self.place = {"file": os.path.basename(script), "line": 0}
        self.steps = self.bytes_read = 0
        self.is_paused = self.is_full = False
        self.error: BaseException | None = None  # the last that came out of a step
        self.failing: list[Step] = []  # the steps that it came out of, innermost first

    def call(self, function: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        name = getattr(function, "__name__", "").partition(".")[0]
        if self.is_paused or os.getpid() != self.process or not name or METADATA.match(name):
            return function(*arguments, **named)
        step = self.start(function, arguments, named) if self.has_room() else {}
        random_before = self.random_state() if step else ""
        try:
            result = function(*arguments, **named)
        except Exception as error:
            if error is not self.error:
                self.error, self.failing = error, []
            self.failing.append(step or self.describe(function))
            if step:
                self.note({"abandoned": step["number"]})
            raise
        if step:
            drew_from = random_before if self.random_state() != random_before else ""
            self.finish(step["number"], name, arguments, result, drew_from)
        return result

    def has_room(self) -> bool:
        if not self.is_full and (self.steps >= MOST_STEPS or self.bytes_read >= MOST_BYTES):
            self.is_full = True
            self.note({"is_full": True})
        return not self.is_full

    def start(self, function: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> Step:
        self.steps += 1
        step = {**self.describe(function), "inputs": self.hash_inputs(function, arguments, named)}
        self.note({"started": step})
        return step

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Our own use of torch is no step."""
        self.is_paused = True
        try:
            with without_dispatch_mode():
                yield
        finally:
            self.is_paused = False

    def describe(self, function: Any) -> Step:
        """A GPU's backward pass has a thread of its own, and keeps the place of its call."""
        frame: types.FrameType | None = sys._getframe()
        while frame and frame.f_code.co_filename not in self.files:
            frame = frame.f_back
        if frame:
            self.place = {"file": self.files[frame.f_code.co_filename], "line": frame.f_lineno}
        return {"number": self.steps, "name": full_name(function), **self.place}

    def hash_inputs(self, function: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> str:
        given = [(key, named[key]) for key in sorted(named) if named[key] is not None]
        with self.paused():
            try:
                spelling = spelling_of([function.__name__, arguments, given])
                self.bytes_read += sum(t.numel() * t.element_size() for t in tensors_in(arguments))
            except (Unreadable, RuntimeError):
                return ""
        return hash_of(spelling.encode(errors="replace"))

    def random_state(self) -> str:
        with self.paused():
            try:
                uses_gpu = getattr(torch.cuda, "_initialized", False)  # or asking would start it
                states = [torch.get_rng_state()]
                if uses_gpu:  # old releases do not list the generators of the other devices
                    states.append(torch.cuda.get_rng_state())
                    states += [g.get_state() for g in getattr(torch.cuda, "default_generators", ())]
                return "".join(map(hash_of_values, states))
            except (Unreadable, RuntimeError):
                return ""

    def finish(self, number: int, name: str, arguments: Any, result: Any, drew_from: str) -> None:
        end: Step = {"number": number, "drew_from": drew_from}
        with self.paused(), suppress(Unreadable, RuntimeError):
            outputs = outputs_of(name, arguments, result)
            if UNINITIALISED.match(name):  # or else what fills them would have unequal inputs
                outputs[0].detach().zero_()
            end["outputs"] = [(kind_of(tensor), hash_of_values(tensor)) for tensor in outputs]
            if self.samples.get(number, len(outputs)) < len(outputs):
                end["sample"] = sample_of(outputs[self.samples[number]])
        self.note({"ended": end})
        if self.samples.pop(number, None) is not None and not self.samples:
            os._exit(0)

    def steps_that_raised(self, error: BaseException | None) -> list[Step]:
        while error and error is not self.error:
            error = error.__cause__ or error.__context__
        return self.failing if error else []


@contextmanager
def through_modes(tracer: Tracer) -> Iterator[None]:
    function_mode: Any = torch.overrides.TorchFunctionMode
    dispatch_mode: Any = import_module("torch.utils._python_dispatch").TorchDispatchMode
    dispatching: list[object] = []

    class Calls(function_mode):  # type: ignore[misc]
        def __torch_function__(
            self, function: Any, _: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            if dispatching:
                return function(*args, **(kwargs or {}))
            return tracer.call(function, args, kwargs or {})

    def dispatch(_: object, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        dispatching.append(function)
        try:
            return tracer.call(function, args, kwargs or {})
        finally:
            dispatching.pop()

    class Operators(dispatch_mode):  # type: ignore[misc]
        pass

    # In the class's body it may be wrapped in a guard that takes seconds to import the compiler.
    Operators.__torch_dispatch__ = dispatch

    def has_subclass(values: Any) -> bool:
        return any(type(t) not in (torch.Tensor, torch.nn.Parameter) for t in tensors_in(values))

    # The Transformer layers ask this, and would leave their fast path for any mode.
    torch.overrides.has_torch_function = has_subclass
    with Calls(), Operators():
        yield


@contextmanager
def through_wrappers(tracer: Tracer) -> Iterator[None]:
    thread = threading.get_ident()

    @functools.lru_cache(maxsize=None)  # a function's aliases must stay one object
    def wrapped(function: Any) -> Any:
        @functools.wraps(function)
        def wrapper(*arguments: Any, **named: Any) -> Any:
            if threading.get_ident() != thread:
                return function(*arguments, **named)
            return tracer.call(function, arguments, named)

        return wrapper

    operators = {*dir(torch._C._VariableFunctions), *dir(torch._C._nn)}
    # Modules of torch.nn hold some of them by name, as after `from torch import _weight_norm`.
    holders = [module for name, module in sys.modules.items() if name.startswith("torch.nn.")]
    for module in (torch, torch._C._nn, *filter(None, holders)):
        for name, value in list(vars(module).items()):
            is_builtin = isinstance(value, types.BuiltinFunctionType)
            if is_builtin and value.__name__ in operators and not name.startswith("__"):
                setattr(module, name, wrapped(value))
    for name, value in vars(torch.Tensor.__base__).items():
        is_method = isinstance(value, types.MethodDescriptorType) or name.endswith("etitem__")
        if is_method and name not in vars(torch.Tensor) and not METADATA.match(name):
            setattr(torch.Tensor, name, wrapped(value))
    torch.Tensor.backward = wrapped(torch.Tensor.backward)
    yield


METHODS = {"modes": through_modes, "wrappers": through_wrappers}


@contextmanager
def watching(script: str, settings: dict[str, Any], note: Callable[..., None]) -> Iterator[None]:
    # Both releases must start from the same numbers, even if the script sets no seed.
    random.seed(0)
    torch.manual_seed(0)
    with suppress(ImportError):
        import_module("numpy.random").seed(0)
    tracer = Tracer(script, settings, note)
    with METHODS[settings["method"]](tracer):
        note({"is_tracing": True})
        try:
            yield
        except Exception as error:
            note({"raised": tracer.steps_that_raised(error)})
            raise
        finally:
            tracer.is_paused = True
