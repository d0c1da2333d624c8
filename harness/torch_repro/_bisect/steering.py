"""Steer a search by the record of each release's API, once a run has failed on a name.

The record only chooses runs. Both sides of a boundary still run, so it cannot make a window wrong.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from packaging.version import Version

from torch_repro._api.lifetime import Lifetime, Status
from torch_repro._api.record import Record
from torch_repro._api.wording import likely_meant
from torch_repro._bisect.search import Plan, and_newest
from torch_repro._script.repro import Repro
from torch_repro._uses.of_repro import uses_of_repro
from torch_repro._uses.sites import Need, Use
from torch_repro._verdict.history import History
from torch_repro._verdict.outcome import Outcome
from torch_repro._verdict.verdict import Evidence

_NAMED_BY_PYTHON = re.compile(
    r"No module named '(?P<absent>torch[\w.]*)'"
    r"|module '(?P<module>torch[\w.]*)' has no attribute '(?P<attribute>\w+)'"
    r"|cannot import name '(?P<name>\w+)' from '(?P<source>torch[\w.]*)'"
)
"""These errors spell out a name, so it is known even if a library asked for it."""


@dataclass(frozen=True)
class Misspelling:
    name: str
    meant: str
    lacking: list[Version]  # the record vouches for these releases


@dataclass(frozen=True)
class Steering:
    repro: Repro
    record: Record
    offers: Callable[[Version, str], bool]  # whether the index has a release's wheel, by its hash

    def to_removal(self, history: History) -> Plan:
        """Plan both sides of the removal that a failure points to, if they have not run."""
        runs: Plan = {}
        for failed, recorded, outcome in self._failures(history):
            lives = [need.lifetime for _, need in self._unmet(history, failed, recorded)]
            for life in [*lives, *self._named_in(outcome)]:
                if removal := life.removal(recorded):
                    sides = _around(history, removal.last_present, removal.release)
                    why = f"the record says that {removal.missing} went in {removal.release}"
                    runs |= {side: why for side in sides if side not in history.trials}
                    break
        return runs and and_newest(history, runs)

    def misspelling(self, history: History) -> Misspelling | None:
        """Find a name that the script failed on, and that no release in the record has.

        Another package could add it to torch, and a private one may exist on another platform.
        """
        repro = self.repro
        if history.ran or repro.command or repro.needs.requirements or repro.needs.extras:
            return None
        if any(file.suffix == ".py" for file in repro.files[1:]):
            return None
        for failed, recorded, outcome in self._failures(history):
            for use, need in self._unmet(history, failed, recorded):
                life = need.lifetime
                name = life.at(recorded).missing
                if life.having(Status.PRESENT, Status.RAISES) or need.positionals or "._" in name:
                    continue
                absent = [r for r in life.having(Status.ABSENT) if r in history.releases]
                lacking = [r for r in absent if self.offers(r, self.record.store.builds[r].sha256)]
                if lacking and _last_word(name) in _words(outcome):
                    meant = likely_meant(self.record, use.name, need.keyword)
                    return Misspelling(life.name, meant, lacking)
        return None

    @cached_property
    def _uses(self) -> list[Use]:
        return uses_of_repro(self.repro, self.record)

    def _failures(self, history: History) -> Iterator[tuple[Version, Version, Outcome]]:
        """Yield the failure to explain: the hint's, or else the newest.

        It comes with its release, and with the recorded release that stands for that.
        """
        if history.hint and history.hint not in history.trials:
            return
        failing = [release for release, kind in history.evidence.items() if kind.is_failure]
        for release in [history.hint] if history.hint in failing else failing[-1:]:
            if recorded := self.record.nearest(release):
                yield release, recorded, history.outcomes[release]

    def _unmet(
        self, history: History, failed: Version, recorded: Version
    ) -> Iterator[tuple[Use, Need]]:
        """Yield what the release lacks of the failing statement, or of what the error names."""
        repro, outcome = self.repro, history.outcomes[failed]
        if repro.command and history.evidence[failed] is not Evidence.MISSING_API:
            return  # a project may take seconds to read
        words = _words(outcome)
        for use in self._uses:
            is_there = not repro.command and repro.statement_at(use.line) in outcome.statements
            for need in use.needs(self.record):
                if recorded in need.lifetime.lacking(use.is_called):
                    missing = need.lifetime.at(recorded).missing or use.name
                    if is_there or _last_word(missing) in words:
                        yield use, need
                    break

    def _named_in(self, outcome: Outcome) -> Iterator[Lifetime]:
        for found in _NAMED_BY_PYTHON.finditer(outcome.text):
            parts = found.group("absent", "module", "source", "attribute", "name")
            name = ".".join(filter(None, parts))
            yield self.record.lifetime(name, as_module=bool(found["absent"]))


def _around(history: History, before: Version, after: Version) -> list[Version]:
    """Give the nearest searched release on each side, or none if a side has none."""
    older = [release for release in history.releases if release <= before]
    newer = [release for release in history.releases if release >= after]
    return [older[-1], newer[0]] if older and newer else []


def _words(outcome: Outcome) -> set[str]:
    return set(re.findall(r"\w+", outcome.text))


def _last_word(name: str) -> str:
    return str(re.findall(r"\w+", name)[-1])
