"""A watcher that notes each call of an operator, with hashes of its inputs and outputs.

A step is a call that Python makes, an operator that the dispatcher runs for such a call, or a node
of a backward pass. Its key is its number and the hash of its inputs. The settings are:

    method     "modes" sees all kinds, from torch 1.13. "wrappers" sees the calls, on any release.
    samples    by a step's key, the output whose values are wanted
    stand_ins  by a step's key, an output and the values that are to replace its own
    follow     the key of a step whose native functions are wanted, as trace_native.py notes them
    may_stop   whether the run may end after the last sample
"""

from __future__ import annotations

import os
import re
import sys
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from importlib import import_module
from typing import Any, Dict

from ..._runner.inside.seeds import seed_all
from . import intercept, values
from .trace_native import Breakpoints

MOST_STEPS = 30_000
MOST_BYTES = 10_000_000_000
UNINITIALISED = re.compile(r"(new_)?empty(_like|_strided|_permuted)?$")
ARITHMETIC = re.compile(r"__(add|sub|mul|div|matmul|pow)__")

Step = Dict[str, Any]


torch: Any = import_module("torch")


def without_dispatch_mode() -> Any:
    """It only saves time, so releases that lack it do without."""
    guard: Any = getattr(torch._C, "_DisableTorchDispatch", None)
    return guard() if hasattr(guard, "__enter__") else nullcontext()


def nodes_below(roots: object, is_wanted: Callable[[Any], bool]) -> list[Any]:
    """List the nodes of some tensors' graph, without going past any that is not wanted."""
    pending = [getattr(tensor, "grad_fn", None) for tensor in values.tensors_in(roots)]
    found: dict[Any, None] = {}
    while pending:
        node = pending.pop()
        if node is not None and node not in found and is_wanted(node):
            found[node] = None
            pending += [below for below, _ in node.next_functions]
    return list(found)


def gradients_below(roots: object) -> list[Any]:
    """What a backward pass computes, in an order that does not depend on the graph."""
    leaves = [node.variable for node in nodes_below(roots, bool) if hasattr(node, "variable")]
    return [leaf.grad for leaf in sorted(leaves, key=lambda v: values.spelling_of([v, v.grad]))]


def outputs_of(name: str, arguments: tuple[Any, ...], result: object) -> list[Any]:
    if result is None and name == "backward":
        result = gradients_below(arguments[:1])
    elif result is None and name.endswith("_"):  # it works in place
        result = arguments[:1]
    return list(values.tensors_in(result))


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


def name_of_node(node: Any) -> str:
    """Such as autograd.MulBackward0."""
    return f"autograd.{type(node).__name__}"


def key_of(step: Step) -> str:
    return f"{step['number']} {step['inputs']}"


class Tracer:
    def __init__(self, script: str, settings: dict[str, Any], note: Callable[..., None]) -> None:
        self.settings, self.note = settings, note
        self.place = {"file": os.path.basename(script), "line": 0}
        self.steps = self.bytes_read = 0
        self.is_paused = self.is_full = False
        self.under_way: list[Step] = []
        self.error: BaseException | None = None  # the last that came out of a step
        self.failing: list[Step] = []  # the steps that it came out of, innermost first
        self.breakpoints: Breakpoints | None = None  # while the step to follow is under way

    @property
    def is_idle(self) -> bool:
        return self.is_paused or bool(self.breakpoints)

    def call(self, function: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        name = getattr(function, "__name__", "").partition(".")[0]
        if self.is_idle or not name or intercept.METADATA.match(name):
            return function(*arguments, **named)
        depth, random_before = len(self.under_way), self.random_state()
        given = [(key, named[key]) for key in sorted(named) if named[key] is not None]
        inputs = [function.__name__, arguments, given]
        step = self.start(full_name(function), inputs) if self.has_room() else {}
        try:
            result = function(*arguments, **named)
        except Exception as error:
            self.abandon(depth, error, step or self.describe(full_name(function)))
            raise
        if step:
            self.finish(step, name, arguments, result, random_before)
            if not depth and step["inputs"] and self.settings["method"] == "modes":
                self.watch_nodes(step, result)
        return result

    def has_room(self) -> bool:
        if not self.is_full and (self.steps >= MOST_STEPS or self.bytes_read >= MOST_BYTES):
            self.is_full = True
            self.note({"is_full": True})
        return not self.is_full

    def start(self, name: str, inputs: list[Any]) -> Step:
        self.steps += 1
        step = {**self.describe(name), "inputs": self.hash_inputs(inputs)}
        self.under_way.append(step)
        self.note({"started": step})
        if key_of(step) == self.settings["follow"]:
            self.breakpoints = Breakpoints(self.note)
            self.breakpoints.set()
        return step

    def finish(self, step: Step, name: str, arguments: Any, result: Any, before: str) -> None:
        self.stop_following(None)
        self.under_way = [other for other in self.under_way if other is not step]
        has_drawn = before and self.random_state() != before
        end: Step = {"number": step["number"], "drew_from": before if has_drawn else ""}
        samples, stand_in = self.settings["samples"], self.settings["stand_ins"].get(key_of(step))
        sampled = samples.pop(key_of(step), None)
        with self.paused(), suppress(values.Unreadable, RuntimeError, IndexError):
            outputs = outputs_of(name, arguments, result)
            if UNINITIALISED.match(name):  # or else what fills them would have unequal inputs
                outputs[0].detach().zero_()
            if stand_in:
                values.overwrite(outputs[stand_in[0]], stand_in[1])
            end["outputs"] = [(values.kind_of(t), values.hash_of_values(t)) for t in outputs]
            if sampled is not None:
                end["sample"] = values.sample_of(outputs[sampled])
        self.note({"ended": end})
        if sampled is not None and not samples and self.settings["may_stop"]:
            os._exit(0)

    def abandon(self, depth: int, error: BaseException, step: Step) -> None:
        """An error also ends the nodes that started within the step."""
        self.stop_following(error)
        if error is not self.error:
            self.error, self.failing = error, []
        self.failing += self.under_way[depth:][::-1] or [step]
        while len(self.under_way) > depth:
            self.note({"abandoned": self.under_way.pop()["number"]})

    def stop_following(self, error: BaseException | None) -> None:
        if self.breakpoints:
            self.breakpoints.clear(error)
            self.breakpoints = None

    def watch_nodes(self, step: Step, result: object) -> None:
        """Make steps of the nodes that a call has added to the graph.

        Unpacking a node's saved tensors has effects, so the call's inputs stand for them.
        """

        def is_new(node: Any) -> bool:
            return not hasattr(node, "variable") and __name__ not in node.metadata

        with self.paused(), suppress(RuntimeError):
            nodes = nodes_below(result, is_new)
            graph = values.hash_of(str([step["inputs"], *map(name_of_node, nodes)]).encode())
            for place, node in enumerate(nodes):
                node.metadata[__name__] = True
                is_native = not isinstance(node, torch.autograd.function.BackwardCFunction)
                if is_native and hasattr(node, "register_prehook"):
                    self.watch_node(node, f"{graph} {place}")

    def watch_node(self, node: Any, origin: str) -> None:
        name, started = name_of_node(node), []

        def before(gradients: Any) -> None:
            if not self.is_idle and self.has_room():
                started.append(self.start(name, [origin, gradients]))

        def after(gradients: Any, _: Any) -> None:
            if started:
                self.finish(started.pop(), name, (), gradients, "")

        node.register_prehook(before)
        node.register_hook(after)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Our own use of torch is no step."""
        self.is_paused = True
        try:
            with without_dispatch_mode():
                yield
        finally:
            self.is_paused = False

    def describe(self, name: str) -> Step:
        """A GPU's backward pass has a thread of its own, and keeps the place of its call."""
        frame: types.FrameType | None = sys._getframe()
        own_file = self.settings["own_file"]
        while frame and not own_file(frame.f_code.co_filename):
            frame = frame.f_back
        if frame:
            self.place = {"file": own_file(frame.f_code.co_filename), "line": frame.f_lineno}
        return {"number": self.steps, "name": name, **self.place}

    def hash_inputs(self, inputs: list[Any]) -> str:
        with self.paused():
            try:
                spelling = values.spelling_of(inputs)
                tensors = values.tensors_in(inputs)
                self.bytes_read += sum(t.numel() * t.element_size() for t in tensors)
            except (values.Unreadable, RuntimeError):
                return ""
        return values.hash_of(spelling.encode(errors="replace"))

    def random_state(self) -> str:
        if self.is_full:
            return ""
        with self.paused():
            try:
                uses_gpu = getattr(torch.cuda, "_initialized", False)  # or asking would start it
                states = [torch.get_rng_state()]
                if uses_gpu:  # old releases do not list the generators of the other devices
                    states.append(torch.cuda.get_rng_state())
                    states += [g.get_state() for g in getattr(torch.cuda, "default_generators", ())]
                return "".join(map(values.hash_of_values, states))
            except (values.Unreadable, RuntimeError):
                return ""

    def steps_that_raised(self, error: BaseException | None) -> list[Step]:
        while error and error is not self.error:
            error = error.__cause__ or error.__context__
        return self.failing if error else []


@contextmanager
def watching(script: str, settings: dict[str, Any], note: Callable[..., None]) -> Iterator[None]:
    seed_all(0)
    tracer = Tracer(script, settings, note)
    if settings["method"] == "modes":
        intercepting = intercept.through_modes(tracer)
    else:
        intercepting = intercept.through_wrappers(tracer)
    with intercepting:
        note({"is_tracing": True})
        try:
            yield
        except Exception as error:
            note({"raised": tracer.steps_that_raised(error)})
            raise
        finally:
            tracer.is_paused = True
