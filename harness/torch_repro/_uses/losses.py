"""Find the uses of what a release has lost, and put each into words."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from torch_repro._api.lifetime import Removal, Status
from torch_repro._api.record import Record, shipped_record
from torch_repro._uses.conditions import Conditions
from torch_repro._uses.guards import Guards
from torch_repro._uses.names import Names
from torch_repro._uses.project import Project, without_collecting
from torch_repro._uses.sites import Need, Use, find_uses
from torch_repro._uses.sources import Unread
from torch_repro._uses.wording import describe


@dataclass(frozen=True, order=True)
class Loss:
    file: Path
    line: int
    name: str  # such as "torch._six", or "torch.optim.lr_scheduler.StepLR(verbose)"
    release: Version  # of torch, also for a name of torchvision
    message: str
    next_step: str
    last_line: int  # of the call
    package: str = ""  # a dependency's name and version


@dataclass(frozen=True)
class Scan:
    losses: list[Loss]
    unread: list[Unread]
    files: int  # with code that was read
    lines: int
    used: Mapping[tuple[Path, int], set[str]]  # torch's names, by file and line

    @property
    def uses_torch(self) -> bool:
        return bool(self.used)


@without_collecting()
def lost_uses(root: Path, files: Iterable[Path], before: Version | None, after: Version) -> Scan:
    """Check some files under `root`, and the modules there that they import.

    What `before` lacks too is left out. Without it, all that an earlier release had counts.
    """
    return scan(Project(root, files), before, after, of_own=True)


def scan(project: Project, before: Version | None, after: Version, of_own: bool) -> Scan:
    """Check the project's own modules, or else those of its dependencies."""
    names = Names(project, shipped_record())
    uses = [use for use in find_uses(names) if use.site.place.scope.module.is_own == of_own]
    guards = Guards(Conditions(names, after))
    losses: dict[tuple[Path, int, str], Loss] = {}
    used = defaultdict(set)
    for use in uses:
        used[use.file, use.line].add(use.name)
        for need, removal in _lost(use, names.record, before, after):
            error = "RuntimeError" if removal.status is Status.RAISES else need.error
            if not guards.protect(use, [error]):
                name, message, step = describe(use, need, removal, names.record, after)
                loss = Loss(use.file, use.line, name, removal.release, message, step, use.last_line)
                losses.setdefault((loss.file, loss.line, name), loss)
    sources = [module.source for module in project.modules.values() if module.is_own == of_own]
    return Scan(
        sorted(losses.values()),
        sorted((unread for source in sources for unread in source.unread), key=lambda u: u.file),
        files=sum(bool(source.body) for source in sources),
        lines=sum(source.lines for source in sources),
        used=dict(used),
    )


def _lost(
    use: Use, record: Record, before: Version | None, after: Version
) -> list[tuple[Need, Removal]]:
    """List the needs that `after` no longer meets: the name, or else some of its arguments."""
    if use.given and record.lifetime(use.given).at(after).status is Status.ABSENT:
        return []
    found = []
    for need in use.needs(record):
        removal = need.lifetime.removal(after, is_called=use.is_called)
        if not removal:
            continue
        if not before or (
            removal.release > before and before not in need.lifetime.lacking(use.is_called)
        ):
            found.append((need, removal))
        if not (need.keyword or need.positionals):
            break
    return found
