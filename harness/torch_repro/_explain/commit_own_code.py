"""Prove a turn with all that the run depends on as the commit and its parent had it.

A version of a function gives its verdict beside the bad release's other code, which the commit may
never have met. So a proof takes from the commit whatever differs there, traces the run, and goes on
until no function runs, and no variable is read, that is not the commit's own.
"""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from functools import cache, partial
from typing import NamedTuple

from torch_repro._explain.commit_choice import Choice
from torch_repro._explain.commit_files import CommitFiles
from torch_repro._explain.commit_names import bindings_behind, is_bound_alike
from torch_repro._explain.commit_versions import PASSES
from torch_repro._explain.source_file import MODULE, Sources
from torch_repro._explain.state import State, behind
from torch_repro._explain.suspects import Function, Result, calls, functions_at, parse_sources
from torch_repro._explain.transplants import Transplants
from torch_repro._verdict.outcome import Outcome

_MOST_TRACES = 4
_REPEATS = 2
"""With the two traced runs, a pass is seen as often as that of a cure."""


class Proof(Enum):
    HOLDS = auto()
    FAILS = auto()  # the verdict does not turn there
    UNCLEAR = auto()  # the commit or its parent gives no verdict
    UNSOUND = auto()  # the pass does not repeat, or is a bypass
    NOT_TRIED = auto()


class _Version(NamedTuple):
    texts: dict[str, str]
    passes: bool | None  # None if it gives neither verdict, or could not all be loaded


class OwnCode:
    """One release is the host: it lends its build, and whatever the run does not depend on."""

    def __init__(
        self,
        files: CommitFiles,
        transplants: Transplants,
        curing: Sequence[Function],
        others: Sequence[Function],
        on_good: bool,
    ) -> None:
        self._files, self._transplants = files, transplants
        self._curing, self._on_good = curing, on_good
        good, bad = transplants.good, transplants.bad
        self._host, other = (good, bad) if on_good else (bad, good)
        self._parse = cache(lambda text: parse_sources({"": text.encode()})[""])
        self._choice = Choice(self._host, other, self._parse)
        self._used = {*curing, *others}  # what any run was seen to depend on
        self._touched = {*good, *bad}
        self._version = cache(self._run)
        self._is_sound = cache(self._confirm_pass)
        self.taken: set[Function] = set()  # from any commit so far

    def prove(self, passing: str, failing: str) -> Proof:
        """Check that one commit passes, and that another has the bug."""
        for commit, should_pass in ((passing, True), (failing, False)):
            if (passes := self._version(commit).passes) is not should_pass:
                return Proof.UNCLEAR if passes is None else Proof.FAILS
        return Proof.HOLDS if self._is_sound(passing) else Proof.UNSOUND

    def _confirm_pass(self, commit: str) -> bool:
        transplants, texts = self._transplants, self._version(commit).texts
        result = transplants.try_texts(texts, _purpose(commit), _REPEATS, self._on_good)
        return result is Result.CURES and transplants.keeps_to_the_path(
            texts, self._on_good, self._curing
        )

    def _run(self, commit: str) -> _Version:
        texts = self._texts(commit)
        for _ in range(_MOST_TRACES):
            result, outcome = self._transplants.trace(texts, _purpose(commit), self._on_good)
            ran = self._learn(outcome, texts)
            texts, traced = self._texts(commit), texts
            if texts == traced:
                own = self._sources(commit, self._touched)
                is_own = is_bound_alike(self._used, own, self._host) and all(
                    name == MODULE or name in own.get(file, ()) or self._files.is_generated(file)
                    for file, name in ran
                )
                return _Version(texts, PASSES.get(result) if is_own else None)
        return _Version(texts, None)

    def _texts(self, commit: str) -> dict[str, str]:
        """Return the host's files with the commit's code, and the modules that the host lacks."""
        host = self._host
        self._used |= bindings_behind(self._used, partial(self._sources, commit))
        self._touch({file for file, _ in self._used}, {})
        taken, texts = self._choice.take(self._sources(commit, self._touched), self._used)
        self.taken |= taken
        added = ({*texts[file].split("\n")} - {*host[file].text.split("\n")} for file in texts)
        code = "\n".join(line for lines in added for line in lines)
        return self._files.new_modules(commit, code, self._touched - host.keys()) | texts

    def _sources(self, commit: str, files: set[str]) -> Sources:
        """A release's own file is parsed already."""
        releases = self._transplants.bad, self._transplants.good
        known = {source.text: source for release in releases for source in release.values()}
        texts = self._files.texts(commit, files)
        return {file: known.get(text) or self._parse(text) for file, text in texts.items()}

    def _learn(self, outcome: Outcome, texts: Mapping[str, str]) -> list[Function]:
        """Note what a run depended on, and return the functions that it ran."""
        state, places = State.read(outcome), calls(outcome)
        loaded = self._touch({file for file, _ in [*places, *state.values]}, texts)
        ran = functions_at(places, loaded)
        self._used |= {*ran, *map(Function._make, behind(state.values, state, loaded))}
        # A variable or a default may be computed on import, by functions of yet other files.
        used = {function for function in self._used if function.name != MODULE}
        setting = [f for f, by in state.callers.items() if used & {*functions_at(by, loaded)}]
        loaded = self._touch({file for file, _ in setting}, texts)
        self._used |= {*functions_at(setting, loaded)}
        self._used |= {*map(Function._make, behind(state.values, state, loaded))}
        return ran

    def _touch(self, files: set[str], texts: Mapping[str, str]) -> Sources:
        """Return the files that any run has touched, as a run with these texts loads them."""
        self._touched |= files
        self._transplants.read(files)
        edited = {file: self._parse(texts[file]) for file in self._touched & texts.keys()}
        return {**self._host, **edited}


def _purpose(commit: str) -> str:
    return f"with the code of commit {commit[:10]}"
