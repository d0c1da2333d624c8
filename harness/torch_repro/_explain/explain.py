"""`explain`: from a boundary to the function, or else the operator, that changed."""

from dataclasses import dataclass, replace
from hashlib import sha256

from packaging.version import Version

from torch_repro._boundary.blame import Blame
from torch_repro._boundary.boundary import Boundary, confirm_boundary, two_runners
from torch_repro._boundary.operators import Operator
from torch_repro._boundary.pin_swap import FailureSwap
from torch_repro._boundary.tracing import trace
from torch_repro._common.progress import Progress
from torch_repro._common.text import join_names
from torch_repro._explain.functions import Functions, find_functions
from torch_repro._explain.suspects import Result, Suspect
from torch_repro._install.builds import on_one_build
from torch_repro._runner.session import Session
from torch_repro._script.options import Options
from torch_repro._script.repro import Repro

_REPOSITORIES = {"torch": "pytorch/pytorch", "torchvision": "pytorch/vision"}


@dataclass(frozen=True)
class Explanation:
    boundary: Boundary
    functions: Functions
    operator: Operator | None = None
    no_operator_because: str = ""  # if one was looked for
    blame: Blame | None = None  # if no function cures

    @property
    def good(self) -> Version:
        return self.boundary.good.release

    @property
    def bad(self) -> Version:
        return self.boundary.bad.release

    @property
    def culprits(self) -> list[Suspect]:
        """The function that cures the bad release, or those that do so together."""
        return [suspect for suspect in self.functions.suspects if suspect.result.weight > 0]

    @property
    def unproven(self) -> list[Suspect]:
        """The functions that were neither proven nor ruled out."""
        if self.is_outside_torch:
            return []
        return [suspect for suspect in self.functions.suspects if suspect.result.weight == 0]

    @property
    def has_suspect(self) -> bool:
        return bool(self.culprits or self.operator or self.unproven or self.is_outside_torch)

    @property
    def is_outside_torch(self) -> bool:
        return bool(self.blame and self.blame.cause == "other")

    @property
    def summary(self) -> str:
        return self.boundary.bad.session.naming_device(self._summary)

    @property
    def _summary(self) -> str:
        if self.is_outside_torch:
            return f"{self.bad} fails and {self.good} passes, and {self.blame}."
        if self.blame and self.blame.cause != "package":
            return f"{self._finding.removesuffix('.')}; but {self.blame}."
        return self._finding

    @property
    def _finding(self) -> str:
        if self.culprits:
            return self._about_culprits()
        if self.operator:
            return self._about_operator(self.operator)
        if self.unproven[1:]:
            return (
                f"Nothing is proven: {len(self.unproven)} functions differ and are not ruled out, "
                f"of which {self.unproven[0].function} ranks first."
            )
        if self.unproven:
            return (
                f"Nothing is proven, but {self.unproven[0].function} differs and is not ruled out."
            )
        return f"Nothing was found that explains why {self.bad} fails and {self.good} passes."

    @property
    def notes(self) -> list[str]:
        notes = [*self.functions.notes]
        bypassing = [
            s.function.name for s in self.functions.suspects if s.result is Result.BYPASSES
        ]
        if bypassing and not self.culprits:
            notes.append(
                f"{self.bad} passes with {self.good}'s {join_names(bypassing)}, but that proves "
                f"nothing: it was not seen to take the path that {self.good} takes."
            )
        if self.operator:
            notes.append(_what_an_operator_shows(self.operator, self.good))
        if self.no_operator_because:
            notes.append(f"No operator can be named: {self.no_operator_because}.")
        return notes

    def links(self, file: str | None = None) -> dict[str, str]:
        """To a file's commits up to the newer release, and to its changes since the older one."""
        package = file.partition("/")[0] if file else "torch"
        old, new = self._refs(package)
        if not old or not new:
            return {}
        repository = f"https://github.com/{_REPOSITORIES[package]}"
        commits = f"{repository}/compare/{old}...{new}"
        if not file:
            return {"commits": commits}
        anchor = sha256(file.encode()).hexdigest()
        return {
            "history": f"{repository}/commits/{new}/{file}",
            "changes": f"{commits}#diff-{anchor}",
        }

    def as_json(self) -> dict[str, object]:
        return self.boundary.bad.session.as_json() | {
            "summary": self.summary,
            "proven": bool(self.culprits) or self.is_outside_torch,
            "blame": self.blame.as_json() if self.blame else None,
            "good": self.good,
            "bad": self.bad,
            "detail": self.boundary.failure.text,
            "functions_run": self.functions.ran,
            "functions": list(map(self._function_json, self.functions.suspects)),
            "operator": self.operator.as_json() if self.operator else None,
            "notes": self.notes,
        }

    def _function_json(self, suspect: Suspect) -> dict[str, object]:
        links = self.links(suspect.function.file)
        return suspect.function._asdict() | {
            "cures": suspect.result is Result.CURES,
            "result": suspect.result,
            "diff": suspect.diff,
            "history": links.get("history"),
            "changes": links.get("changes"),
        }

    def _refs(self, package: str) -> list[str | None]:
        """Git's names for the two sides, the older first. Nightlies have no tags."""
        setups = [self.boundary.passing.setup, self.boundary.failure.setup]
        if self.good > self.bad:
            setups.reverse()
        if self.boundary.bad.session.options.channel:
            return [setup.get("commit") if package == "torch" else None for setup in setups]
        versions = [setup.get(package, "").partition("+")[0] for setup in setups]
        return [f"v{version}" if version else None for version in versions]

    def _about_culprits(self) -> str:
        first = self.culprits[0].function
        what = str(first)
        if len(self.culprits) > 1:
            names = join_names([suspect.function.name for suspect in self.culprits])
            what = f"{names} in {first.file}, together"
        lead = "The fix is in" if self.good > self.bad else "The cause is the change to"
        return f"{lead} {what}: with {self.good}'s code for that, {self.bad} passes."

    def _about_operator(self, operator: Operator) -> str:
        lead = f"The suspect is {operator}"
        if operator.how == "differs":
            return f"{lead}: the same inputs give other outputs on the two releases."
        if operator.same_inputs:
            return f"{lead}: {self.bad} fails on inputs that {self.good} accepts."
        return f"{lead}: that is where {self.bad} fails."


@on_one_build
def explain(
    repro: Repro, options: Options, progress: Progress, good: Version, bad: Version
) -> Explanation:
    """Either release may be the newer. Raises ReproError unless `good` passes and `bad` fails."""
    with Session(options, progress, repro.about.devices) as session:
        boundary = confirm_boundary(*two_runners(session, repro, {"--good": good, "--bad": bad}))
        found = Explanation(boundary, find_functions(boundary))
        if found.culprits:
            return found
        specs = {r: session.spec(r, repro.needs) for r in (found.good, found.bad)}
        swap = FailureSwap(session, repro, "torch", specs, boundary.history)
        found = replace(found, blame=swap.blame())
        return found if found.is_outside_torch else _with_operator(found)


def _with_operator(found: Explanation) -> Explanation:
    """Releases often round differently, so such an operator is named only if no other is."""
    boundary = found.boundary
    traces = trace(boundary.good, boundary.bad, boundary.is_undisturbed)
    if not traces:
        reason = "the script could not be traced without changing how it ends"
        return replace(found, no_operator_because=reason)
    failing = traces.failing()
    if failing and failing.same_inputs:
        return replace(found, operator=failing)
    differing = traces.differing()
    gross = [o for o in differing if o.difference and not o.difference.is_rounding]
    if operator := next(filter(None, [*gross, failing, *differing]), None):
        return replace(found, operator=operator)
    return replace(found, no_operator_because=f"none fails, and {traces.why_none_differs}")


def _what_an_operator_shows(operator: Operator, good: Version) -> str:
    if operator.difference and operator.difference.is_rounding:
        return "A difference this small may be rounding that has nothing to do with the bug."
    if not operator.same_inputs:
        return f"{good} was not seen to make the same call, so the cause may lie before it."
    if operator.name.startswith("torch."):
        return "The change lies within that call, and this is as far as explain can see."
    return "The operator's code is C++, so this is as far as explain can see."
