"""Find the C++ functions that run where two releases part, and rank them as suspects.

No C++ can be transplanted, so none is ever proven. A compiler changes the size of most functions
from one minor release to the next, so a size says something only among the few of one call.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import NamedTuple, Self

import msgspec

from torch_repro._boundary.calls import Call
from torch_repro._runner.base import Watcher
from torch_repro._runner.runner import Runner
from torch_repro._verdict.outcome import Ending, Outcome

_STACK_TRACES = {"TORCH_SHOW_CPP_STACKTRACES": "1", "TORCH_DISABLE_ADDR2LINE": "1"}
_FORMULAS = "tools/autograd/derivatives.yaml"
_HELPERS_OF_FORMULAS = "torch::autograd::generated::details::"
_ENGINE = ("torch::autograd::", "THP")
_NO_SUSPECT = re.compile(
    r"(Register\w+|\w+Type(_\d+|Manual)|Ufunc\w+|(View)?Funcs|Functions|python_\w+_(functions|methods)\w*"
    r"|DispatchStub)\.cpp"
)
"""These files are generated, or only pass a call on."""
_LEAST_CHANGE = 32  # bytes; less comes of another choice of registers
_MOST_LISTED = 5


@dataclass(frozen=True)
class NativeFunction:
    """A C++ function that may hold the change."""

    file: str
    """A path in PyTorch's repository if that can be known, and else the file's base name."""
    name: str
    evidence: str = ""

    def __str__(self) -> str:
        name = f"the formula of {self.name}" if self.file == _FORMULAS else self.name
        return f"{name} in {self.file}"


class Ranking(NamedTuple):
    functions: list[NativeFunction]  # the likeliest comes first
    is_clear: bool  # the evidence singles the first one out


class Entered(msgspec.Struct, frozen=True):
    """A function that ran, as _boundary/inside/trace_native.py notes it."""

    name: str  # such as at::native::relu
    file: str
    size: int = 0
    depth: int = 0

    @property
    def base_name(self) -> str:
        return PurePosixPath(self.file).name

    @property
    def own_name(self) -> str:
        """Return the name in the source, such as relu or Engine::execute."""
        *outer, name = self.name.split("::")
        owner = outer[-1] if outer else ""
        if owner.startswith("structured_"):  # the macros TORCH_META_FUNC and TORCH_IMPL_FUNC
            return owner.removeprefix("structured_")
        is_class = owner[:1].isupper() and not owner.isupper()  # AVX2 is a namespace
        return f"{owner}::{name}" if is_class else name

    @property
    def identity(self) -> tuple[str, str]:
        """Only some releases tell a file's path."""
        return self.own_name, self.base_name


@dataclass(frozen=True)
class NativeRun:
    """The C++ that one release ran, in the order of the first calls."""

    release: str
    entered: Sequence[Entered] = ()
    site: Entered | None = None  # the function that failed a check, or crashed

    @classmethod
    def follow(cls, runner: Runner, watcher: Watcher, plain: Outcome) -> Self:
        """`plain` is the run without a watcher."""
        declared = runner.repro.declared
        repro = replace(
            runner.repro, declared=replace(declared, env={**declared.env, **_STACK_TRACES})
        )
        run = replace(runner, repro=repro).run_or_raise("following its C++", watcher)
        if run.ending not in (plain.ending, Ending.EXITED, Ending.RAISED):
            return cls(str(runner.release))
        entered, thrown = (
            msgspec.convert([note[name] for note in run.watched if name in note], list[Entered])
            for name in ("entered", "thrown")
        )
        frames = [f.lambda_in or f.function for f in plain.crash.frames] if plain.crash else []
        entered = list(dict.fromkeys(entered))
        return cls(str(runner.release), entered, find_site(entered, thrown, frames))


def find_site(
    entered: Sequence[Entered], thrown: Sequence[Entered], frames: Sequence[str]
) -> Entered | None:
    """Find the function that failed among those that ran. A check names a lambda `operator()`."""
    for frame in frames:
        for function in entered:
            if function.name == frame and not _NO_SUSPECT.fullmatch(function.base_name):
                return function
    for check in thrown[:1]:
        in_file = [f for f in entered if f.base_name == check.base_name]
        named = [f for f in in_file if f.name.endswith(f"::{check.name}") or f.name == check.name]
        if check.name == "operator()":  # the function around it has an entry for each lambda
            named = [f for f in in_file if f.own_name[:1].islower()]
        return msgspec.structs.replace(named[-1], file=check.file) if named else check
    return None


def rank(good: NativeRun, bad: NativeRun, call: Call | None) -> Ranking:
    """Rank the functions of the call at which the runs part. With no call, rank the engine's."""
    ours, theirs = _own_code(good, call), _own_code(bad, call)
    good_sizes, bad_sizes = _sizes(ours), _sizes(theirs)
    functions = {f.identity: f for f in sorted([*ours, *theirs], key=lambda f: len(f.file))}
    changes = {key: abs(good_sizes[key] - bad_sizes[key]) for key in functions}

    def describe(key: tuple[str, str]) -> NativeFunction:
        sizes = {good.release: good_sizes[key], bad.release: bad_sizes[key]}
        if not all(sizes.values()):
            evidence = f"it runs only on {max(sizes, key=sizes.__getitem__)}"
        elif changes[key]:
            evidence = "its code takes " + " and ".join(
                f"{n:,} bytes on {r}" for r, n in sizes.items()
            )
        else:
            evidence = "it runs there, and is as large on both releases"
        return NativeFunction(functions[key].file, key[0], evidence)

    by_change = sorted(changes, key=lambda key: (changes[key], bad_sizes[key]), reverse=True)
    listed = [key for key in by_change if changes[key]] or by_change
    largest = max(changes.values(), default=0)
    stands_out = bool(call) and largest >= max(_LEAST_CHANGE, sum(changes.values()) / 2)
    if not good.entered:
        listed, stands_out = [], False
    if not (site := bad.site):
        return Ranking(list(map(describe, listed[:_MOST_LISTED])), stands_out)

    failed = NativeFunction(site.file, site.own_name, f"{bad.release} fails in it")
    others = [key for key in listed if key != site.identity]
    if detour := _detour(ours, theirs, site):  # so the function that fails gets other inputs
        first = next(key for key in by_change if key[1] == detour)
        found = [describe(first), failed, *(describe(key) for key in others if key != first)]
        return Ranking(found[:_MOST_LISTED], False)
    is_own = site.identity in changes
    found = list(map(describe, others))
    found.insert(0 if is_own or not stands_out else 1, failed)
    return Ranking(found[:_MOST_LISTED], bool(good.entered and is_own) or stands_out)


def _own_code(run: NativeRun, call: Call | None) -> list[Entered]:
    """Leave out the operators that the call runs in its turn, and what only passes it on."""
    if call and call.is_node:
        return list(_code_of_node(run.entered, call.name.partition(".")[2]))
    wants_engine = not call or call.is_backward_pass
    functions = [
        function
        for function in run.entered
        if function.name.startswith(_ENGINE) == wants_engine
        and not function.name.startswith(_HELPERS_OF_FORMULAS)
        and not _NO_SUSPECT.fullmatch(function.base_name)
    ]
    least = min((function.depth for function in functions), default=0)
    return [function for function in functions if function.depth == least]


def _code_of_node(entered: Iterable[Entered], node: str) -> Iterable[Entered]:
    """A generated node is made from a formula, which may call helpers in FunctionsManual.cpp."""
    operator = re.sub(r"(?<=[a-z\d])(?=[A-Z])", "_", re.sub(r"Backward\d*$", "", node)).lower()
    for function in (function for function in entered if not function.depth):
        if function.name.startswith(f"torch::autograd::generated::{node}"):
            yield Entered(operator, _FORMULAS, function.size)
        elif function.name.startswith((_HELPERS_OF_FORMULAS, f"torch::autograd::{node}::")):
            yield from [function] if function.own_name != "copy_range" else []  # each node calls it


def _sizes(functions: Iterable[Entered]) -> Counter[tuple[str, str]]:
    """A function's size includes its lambdas and its instances for each type, if they ran."""
    sizes: Counter[tuple[str, str]] = Counter()
    for function in functions:
        sizes[function.identity] += function.size
    return sizes


def _detour(good: Sequence[Entered], bad: Sequence[Entered], site: Entered) -> str | None:
    """Return a file that only one release passes through on its way to the function that fails."""
    ways = []
    for functions in (good, bad):
        identities = [function.identity for function in functions]
        if site.identity not in identities:
            return None
        ways.append([file for _, file in identities[: identities.index(site.identity)]])
    one_sided = (set(ways[0]) ^ set(ways[1])) - {site.base_name}
    return next((file for file in ways[0] + ways[1] if file in one_sided), None)
