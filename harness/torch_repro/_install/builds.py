"""Keep the releases that a command compares on one kind of build.

A release's +cpu build and the default index's are different binaries, so a difference between two
runs may come from either the release or the build. Only the default index has every release, so
runs that were mixed are repeated on its builds.
"""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import wraps
from typing import ParamSpec, TypeVar

from msgspec import structs
from packaging.version import Version

from torch_repro._common.errors import ReproError
from torch_repro._common.progress import Progress
from torch_repro._install.spec import EnvSpec
from torch_repro._script.options import Options
from torch_repro._verdict.outcome import Outcome

P = ParamSpec("P")
T = TypeVar("T")

NO_SHARED_BUILD = (
    "The index offers one release only as a +cpu build and another only as a CUDA build, "
    "so the two cannot be compared."
)
SHARE_A_BUILD = "Use an index that has one kind of build for both."
_LACKS_CUDA_LIBRARY = re.compile(
    r"\b(libtorch_cuda\w*|libc10_cuda|libcudart)\.so[\d.]*: cannot open"
)


class _MixedBuildsError(Exception):
    """A command's runs used different kinds of build. `on_one_build` then starts it again."""


class Builds:
    """One command's choice between the +cpu builds and the default index's."""

    def __init__(self, options: Options, progress: Progress) -> None:
        self._rule = options.builds
        self._progress = progress
        self._all_default = options.builds == "default"
        self._default: set[Version] = set()
        self._seen: dict[tuple[bool, bool], Outcome] = {}  # one run of each kind

    def use_default(self, releases: Iterable[Version] | None = None) -> None:
        """From now on these releases, or else all, prefer the default index's build."""
        self._default.update(releases or ())
        self._all_default |= releases is None

    def prefers_default(self, release: Version) -> bool:
        return self._all_default or release in self._default

    def apply(self, spec: EnvSpec) -> EnvSpec:
        if not self.prefers_default(spec.torch):
            return spec
        return replace(spec, variants=tuple(name for name in spec.variants if name != "cpu"))

    def accepts(self, spec: EnvSpec, outcome: Outcome) -> bool:
        """Return False if the job must run again, on the build that `apply` now gives it."""
        if "cpu" in spec.variants and (library := _missing_cuda_library(spec, outcome)):
            if not self._all_default:
                self._progress.note(
                    f"A package needs {library}, which the +cpu builds of torch lack. "
                    "Using the default index's builds instead."
                )
            self.use_default()
            return False
        if self._rule != "any" and outcome.started:
            self._seen[outcome.is_cpu_build, "cuda" in outcome.setup] = outcome
            self._require_one_kind(list(self._seen.values()))
        return True

    def _require_one_kind(self, runs: list[Outcome]) -> None:
        if self._rule == "alike" and are_mixed(runs):
            self._progress.note(
                "Only some of these releases ran on a +cpu build. "
                "Starting again on the default index's builds, so that they can be compared."
            )
            raise _MixedBuildsError
        if differ_in_cuda(runs):
            raise ReproError(NO_SHARED_BUILD, SHARE_A_BUILD)


def are_mixed(runs: Iterable[Outcome]) -> bool:
    """Whether some runs used a +cpu build, and some used another."""
    return len({run.is_cpu_build for run in runs if run.started}) > 1


def differ_in_cuda(runs: Collection[Outcome]) -> bool:
    """Whether some runs used a +cpu build, and some used a build that is known to have CUDA."""
    return any(run.is_cpu_build for run in runs) and any("cuda" in run.setup for run in runs)


def on_one_build(command: Callable[P, T]) -> Callable[P, T]:
    """Make a command start again on the default index's builds if its runs mix builds."""

    @wraps(command)
    def wrapper(*arguments: P.args, **keywords: P.kwargs) -> T:
        def call(rule: str) -> T:
            def ruled(value: object) -> object:
                return structs.replace(value, builds=rule) if isinstance(value, Options) else value

            loose: Callable[..., T] = command
            return loose(*map(ruled, arguments), **{k: ruled(v) for k, v in keywords.items()})

        try:
            return call("alike")
        except _MixedBuildsError:
            return call("default")

    return wrapper


def _missing_cuda_library(spec: EnvSpec, outcome: Outcome) -> str | None:
    """The library that a package from the default index looked for in a +cpu build, if any."""
    if not (outcome.is_cpu_build and spec.needs.requirements):
        return None
    runs = [run for run in (outcome, *outcome.tests.values()) if not run.passed]
    match = _LACKS_CUDA_LIBRARY.search("\n".join(f"{r.text}\n{r.cause}\n{r.stderr}" for r in runs))
    return match[1] if match else None
