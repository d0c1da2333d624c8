"""Find the C++ functions that run where two releases part, and rank them as suspects.

No C++ can be transplanted, so none is ever proven. A compiler changes the size of most functions
from one minor release to the next, so a size says something only among the few of one call.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import NamedTuple, Self

import msgspec

from torch_repro._boundary.boundary import Boundary
from torch_repro._boundary.calls import Call
from torch_repro._runner.runner import Runner
from torch_repro._runner.watcher import Watcher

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

Identity = tuple[str, str]
"""It is a function's own name and its file's base name, since only some releases tell a path."""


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
    def identity(self) -> Identity:
        return self.own_name, self.base_name


@dataclass(frozen=True)
class NativeRun:
    """The C++ that one release ran, in the order of the first calls."""

    release: str
    entered: Sequence[Entered] = ()
    site: Entered | None = None  # the function that failed a check, or crashed

    @classmethod
    def follow(cls, boundary: Boundary, runner: Runner, watcher: Watcher) -> Self:
        """Nothing is taken from a run that ends in another way than it does unwatched."""
        run = runner.with_env(_STACK_TRACES).run_or_raise("following its C++", watcher)
        if not boundary.is_undisturbed(runner, run):
            return cls(str(runner.release))
        entered, thrown = (
            msgspec.convert([note[name] for note in run.watched if name in note], list[Entered])
            for name in ("entered", "thrown")
        )
        crash = boundary.history.outcomes[runner.release].crash
        frames = [f.lambda_in or f.function for f in crash.frames] if crash else []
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
        if check.name == "operator()":  # a name with a capital may be only a constructor's
            named = [f for f in in_file if f.own_name[:1].islower()] or in_file
        return msgspec.structs.replace(named[-1], file=check.file) if named else check
    return None


@dataclass(frozen=True)
class _Candidate:
    """A function of the call at which the runs part, with its size on each release."""

    name: str
    file: str
    sizes: Mapping[str, int]  # the size is 0 on a release that did not run it

    @property
    def change(self) -> int:
        return max(self.sizes.values()) - min(self.sizes.values())

    @property
    def was_edited(self) -> bool:
        """If only one release runs a function, the change may lie in the choice to call it."""
        return all(self.sizes.values()) and self.change > 0

    def describe(self) -> NativeFunction:
        if self.was_edited:
            sizes = (f"{size:,} bytes on {release}" for release, size in self.sizes.items())
            evidence = f"its code takes {' and '.join(sizes)}"
        elif self.change:
            evidence = f"it runs only on {max(self.sizes, key=self.sizes.__getitem__)}"
        else:
            evidence = "it runs there, and is as large on both releases"
        return NativeFunction(self.file, self.name, evidence)


def rank(good: NativeRun, bad: NativeRun, call: Call | None) -> Ranking:
    """Rank the functions of the call at which the runs part. With no call, rank the engine's."""
    ours, theirs = _own_code(good, call), _own_code(bad, call)
    can_compare = good.entered and bad.entered
    candidates = _candidates({good.release: ours, bad.release: theirs}) if can_compare else {}
    changed = {key: c for key, c in candidates.items() if c.change}
    listed = {key: c.describe() for key, c in (changed or candidates).items()}
    site = bad.site
    others = {key: c for key, c in candidates.items() if not site or key != site.identity}
    leader = _standing_out(others) if call else None
    if not site:
        in_order = sorted(listed, key=lambda key: key != leader)
        return Ranking([listed[key] for key in in_order][:_MOST_LISTED], bool(leader))

    listed[site.identity] = NativeFunction(site.file, site.own_name, f"{bad.release} fails in it")
    if detour := _detour(ours, theirs, site):  # so the function that fails gets other inputs
        first, is_clear = next(key for key in candidates if key[1] == detour), False
        listed[first] = candidates[first].describe()
    elif site.identity in candidates and candidates[site.identity].was_edited:
        first, is_clear = site.identity, True
    else:
        first, is_clear = leader or site.identity, bool(leader)
    in_order = list(dict.fromkeys([first, site.identity, *listed]))
    return Ranking([listed[key] for key in in_order][:_MOST_LISTED], is_clear)


def _candidates(by_release: Mapping[str, Sequence[Entered]]) -> dict[Identity, _Candidate]:
    """The largest change comes first.

    A function's size includes its lambdas and its instances for each type, if they ran.
    """
    sizes: dict[Identity, dict[str, int]] = defaultdict(lambda: dict.fromkeys(by_release, 0))
    files: dict[Identity, str] = defaultdict(str)
    for release, functions in by_release.items():
        for function in functions:
            sizes[function.identity][release] += function.size
            files[function.identity] = max(files[function.identity], function.file, key=len)
    found = [(key, _Candidate(key[0], files[key], sizes[key])) for key in sizes]
    found.sort(key=lambda item: (item[1].change, max(item[1].sizes.values())), reverse=True)
    return dict(found)


def _standing_out(candidates: Mapping[Identity, _Candidate]) -> Identity | None:
    """Return the function that accounts for half of the whole change in size, if one does.

    Inlining moves code between the functions of a file, so no other in its file may have changed.
    """
    half = sum(c.change for c in candidates.values()) / 2
    edited = [key for key, c in candidates.items() if c.was_edited and c.change >= _LEAST_CHANGE]
    if not edited or candidates[edited[0]].change < half:
        return None
    first, *rest = edited
    return None if any(file == first[1] for _, file in rest) else first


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
    for function in entered:
        if function.depth or function.own_name == "copy_range":  # every node calls that helper
            continue
        if function.name.startswith(f"torch::autograd::generated::{node}"):
            yield Entered(operator, _FORMULAS, function.size)
        elif function.name.startswith((_HELPERS_OF_FORMULAS, f"torch::autograd::{node}::")):
            yield function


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
