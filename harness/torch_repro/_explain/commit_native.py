"""Rank the commits that changed a C++ function. Nothing is compiled, so none can be proven."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from functools import cache, partial

from torch_repro._explain.commit_search import Candidate
from torch_repro._history.between import Between, Step, Texts

_Runs = Counter[tuple[str, ...]]
"""Code is compared as runs of three tokens, so that its layout and comments do not count."""

_TOKEN = re.compile(
    r"//.*|/\*(?s:.*?)\*/|^[ \t]*#(?:.*\\\n)*.*"  # comments and directives give an empty token
    r"""|("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'|\w+|\S)""",
    re.MULTILINE,
)
_SCOPES = {"namespace", "class", "struct", "extern"}
_WORD = re.compile(r"[a-z][a-z\d]{3,}")


def rank_commits(between: Between, file: str, name: str, error: str) -> list[Candidate]:
    """List the commits whose changes to a function are part of how the two releases differ.

    That leaves out a commit that was reverted, or picked onto the older release's branch. The more
    of the difference a commit made, the fewer files it touched, and the more words its title shares
    with the function's name and the error, the higher it ranks.
    """
    own = name.rpartition("::")[2]
    definition = cache(partial(_formula if file.endswith(".yaml") else _definition, own))
    word = max(own.split("_"), key=len)  # a macro may join the name from its parts
    paths = between.follow(between.paths_ending_in(file), word, lambda text: bool(definition(text)))

    def code(texts: Texts) -> _Runs:
        return sum(map(definition, texts.values()), Counter())

    sides = {
        True: between.steps(between.newer, between.older, paths),
        False: between.steps(between.older, between.newer, paths),
    }
    # A side without steps ends with the files as the other side begins with them.
    base = next((code(steps[0].before) for steps in sides.values() if steps), Counter())
    ends = {side: code(steps[-1].after) if steps else base for side, steps in sides.items()}

    def lasting(step: Step, side: bool) -> int:
        before, after, own, other = code(step.before), code(step.after), ends[side], ends[not side]
        return (((after - before) & (own - other)) + ((before - after) & (other - own))).total()

    reverted = tuple(s.commit.reverts for side in sides.values() for s in side if s.commit.reverts)
    sizes = {
        Candidate(step.commit, in_newer=side): size
        for side, steps in sides.items()
        for step in reversed(steps)
        if (size := lasting(step, side)) and not step.commit.hash.startswith(reverted)
    }
    changes = between.repository.changes(
        {step.commit.hash: step.parent for steps in sides.values() for step in steps}
    )
    words = _words(f"{name} {error}")

    def likelihood(candidate: Candidate) -> float:
        commit = candidate.commit
        shared = len(words & _words(commit.title))
        return math.log1p(sizes[candidate]) * (1 + shared) / math.log1p(len(changes[commit.hash]))

    return sorted(sizes, key=likelihood, reverse=True)


def _definition(name: str, text: bytes) -> _Runs:
    """Return the code of a C++ function's overloads, also where a macro spells their heading."""
    if not all(part.encode() in text for part in name.split("_")):
        return Counter()
    tokens = list(filter(None, _TOKEN.findall(text.decode(errors="replace"))))
    named = (whole for heading, whole in _functions(tokens) if name in _names(heading))
    return sum(map(_runs, named), Counter())


def _functions(tokens: list[str]) -> Iterator[tuple[list[str], list[str]]]:
    """Yield the heading and the whole of each block, inside any namespaces and classes."""
    start = opening = depth = 0
    for place, token in enumerate(tokens):
        if depth:
            depth += (token == "{") - (token == "}")
            if not depth:
                yield tokens[start:opening], tokens[start : place + 1]
                start = place + 1
        elif token == "{" and not _opens_scope(tokens[start:place]):
            opening, depth = place, 1
        elif token in ("{", "}", ";"):
            start = place + 1


def _opens_scope(heading: list[str]) -> bool:
    """A scope's keyword follows any brackets, where a template's `class` precedes them."""
    last = max((place for place, token in enumerate(heading) if token == ")"), default=-1)
    return not _SCOPES.isdisjoint(heading[last + 1 :])


def _names(heading: list[str]) -> set[str]:
    """Return what may be the name: `f` in `f(` and `f<`, or `f_g` in `TORCH_META_FUNC2(f, g)(`."""
    text = " ".join(heading)
    in_macros = {name.replace(" , ", "_") for name in re.findall(r"\( ([\w ,]+) \) \(", text)}
    return {*re.findall(r"(\w+) [(<]", text), *in_macros}


def _formula(name: str, text: bytes) -> _Runs:
    """Return an operator's entries in derivatives.yaml or native_functions.yaml."""
    plain = re.sub(r"#.*", "", text.decode(errors="replace"))
    entries = re.findall(rf"^- \w+: _*{re.escape(name)}_*[.(].*(?:\n .*)*", plain, re.MULTILINE)
    return _runs(re.findall(r"\w+|\S", "\n".join(entries)))


def _runs(tokens: list[str]) -> _Runs:
    return Counter(zip(tokens, tokens[1:], tokens[2:], strict=False))


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.lower()))
