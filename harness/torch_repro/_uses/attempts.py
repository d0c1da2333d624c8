"""Work out whether the body of a `try` fails on a release, and which errors it swallows."""

import builtins
import sys
from collections.abc import Collection

from packaging.version import Version

from torch_repro._api.lifetime import Status
from torch_repro._api.record import PACKAGES
from torch_repro._uses.model import Attempt, Imported, Position, Site, Tried
from torch_repro._uses.names import Names
from torch_repro._uses.sites import IMPORTERS, use_at
from torch_repro._uses.values import FREE, HIDDEN, Value

_ERRORS_OF_A_LOSS = (
    "ImportError",
    "ModuleNotFoundError",
    "AttributeError",
    "TypeError",
    "RuntimeError",
)
_FAILS = Value(True, True)
_SUCCEEDS = Value(False, True)


def handles(handled: Collection[str], error: str) -> bool:
    """Tell whether `except` clauses with these names catch a built-in error."""
    return any(kind.__name__ in handled for kind in getattr(builtins, error).__mro__)


class Attempts:
    def __init__(self, names: Names, release: Version | None) -> None:
        self._names = names
        self._release = release
        self._turns: dict[Attempt, list[tuple[Position, Value]]] = {}

    def fails(self, attempt: Attempt, by: Position) -> Value:
        """Tell whether an attempt has jumped to its handler before a position."""
        if attempt not in self._turns:
            risks = ((site.at, self._risk(site, attempt)) for site in attempt.sites)
            firsts = {risk: at for at, risk in reversed(list(risks)) if risk}
            self._turns[attempt] = [(firsts[r], r) for r in (_FAILS, HIDDEN, FREE) if r in firsts]
        for at, risk in self._turns[attempt]:
            if at < by or risk == FREE:
                return risk
        # A handler of these errors is most likely there for other releases.
        is_for_a_loss = any(handles(attempt.handled, error) for error in _ERRORS_OF_A_LOSS)
        return _SUCCEEDS if is_for_a_loss else FREE

    def _risk(self, site: Site, attempt: Attempt) -> Value | None:
        """Tell whether a site makes its attempt fail. None means that nothing suggests it."""
        use = use_at(site, self._names)
        if not use:
            if isinstance(site.what, Imported):
                return None if _is_always_there(site.what) else FREE
            return FREE if self._names.thing(site.what, site.place.scope) in IMPORTERS else None
        if not self._release:
            return HIDDEN if use.name not in PACKAGES else None
        for need in use.needs(self._names.record):
            status = need.lifetime.at(self._release).status
            is_lost = status is Status.ABSENT and bool(use.module or need.lifetime.is_known)
            is_caught = handles(attempt.handled, need.error)
            if status is Status.RAISES:
                is_lost, is_caught = use.is_called, handles(attempt.handled, "RuntimeError")
            if is_lost and is_caught:
                is_unconditional = isinstance(site.place.guard, Tried)
                return _FAILS if is_unconditional else HIDDEN
            if status is Status.UNKNOWN and is_caught and use.module:
                return HIDDEN
        return None


def _is_always_there(imported: Imported) -> bool:
    return not imported.level and imported.module.partition(".")[0] in sys.stdlib_module_names
