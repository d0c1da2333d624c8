"""What a script or a project needs of torch. `bisect` and `support` choose their runs by it."""

from packaging.version import Version

from torch_repro._api.lifetime import Status
from torch_repro._api.record import Record
from torch_repro._script.repro import Repro
from torch_repro._uses.sources import python_files
from torch_repro._uses.uses import Use, uses_in, uses_of


def uses_of_repro(repro: Repro, record: Record) -> list[Use]:
    if not repro.command:
        return uses_of(repro.source, record)
    root = repro.path / "source"
    return uses_in(root, python_files(root), record)


def oldest_with_all(uses: list[Use], record: Record) -> Version | None:
    """Give the first release that may have every name and keyword, of those that ever existed."""
    needs = (need.lifetime for use in uses for need in use.needs(record))
    firsts = (life.having(Status.PRESENT, Status.UNKNOWN)[0] for life in needs if life.is_known)
    return max(firsts, default=None)
