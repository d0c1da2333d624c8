"""Find the two ends of an upgrade: the release that the user has, and the target."""

from collections.abc import Sequence
from importlib.metadata import distributions
from typing import NamedTuple

from packaging.version import Version

from torch_repro._api.record import shipped_record
from torch_repro._common.errors import InputError
from torch_repro._common.versions import find_release, select_range
from torch_repro._script.options import Options
from torch_repro._upgrade.pins import Pins, unambiguous
from torch_repro._uses.installed import site_packages


class Ends(NamedTuple):
    before: Version | None  # it is None if nothing says which torch the user has
    after: Version
    notes: list[str]  # on where `before` came from
    is_estimate: bool = False  # the code may be written for a newer release than `before`


class Start(NamedTuple):
    release: Version
    origin: str  # it completes "2.5.1 is ..."
    is_lower_bound: bool = False


def find_ends(pins: Pins, options: Options, releases: Sequence[Version]) -> Ends:
    after = select_range(releases, None, options.newest)[-1]
    start = Start(options.oldest, "") if options.oldest else find_start(pins, releases)
    if not start:
        return Ends(None, after, [])
    before = start.release
    if options.newest and before >= after:
        cause = "the same release" if before == after else "a downgrade"
        raise InputError(
            f"From torch {before} to {after} is {cause}, and no upgrade.",
            "Give the older release to --from, and the newer to --to. "
            "`torch-repro support` tests a project on older releases.",
        )
    notes = [f"{before} is {start.origin}. --from names another."] if start.origin else []
    if before > after:
        return Ends(before, before, notes)
    if options.oldest or before in releases:
        return Ends(find_release(releases, before, "--from"), after, notes, start.is_lower_bound)
    # It may be a nightly, or a vendor's build.
    before = max((release for release in releases if release < before), default=releases[0])
    return Ends(before, after, [*notes, f"That is no known release, so {before} stands in."], True)


def find_start(pins: Pins, releases: Sequence[Version]) -> Start | None:
    """Look for an exact pin, then for an installed torch, and then for a bound."""
    required, mentions = pins.required_torch, list(pins.mentions_of_torch())
    for source, versions in pins.exact.items():
        if "torch" in versions:
            return Start(versions["torch"], f"the torch of {source}")
    for source, limit in mentions:
        exact = unambiguous(("torch", own.version) for own in limit if own.operator == "==")
        if exact and required.contains(exact["torch"], prereleases=True):
            return Start(exact["torch"], f"the torch of {source}")
    wanted = required or next((limit for _, limit in mentions), required)
    allowed = list(wanted.filter(releases))
    if torchvision := pins.locked.get("torchvision"):
        for release in allowed:
            if shipped_record().torchvision(release) == str(torchvision):
                return Start(release, f"the torch of your torchvision {torchvision}")

    found = distributions(name="torch", path=list(map(str, site_packages(pins.root))))
    installed = unambiguous(("torch", own.version) for own in found).get("torch")
    if installed and wanted.contains(installed, prereleases=True):
        return Start(Version(installed.base_version), "your torch")
    if not wanted or not allowed:
        return None
    if allowed[-1] < releases[-1]:
        return Start(allowed[-1], f"the newest that torch{wanted} allows")
    return Start(allowed[0], f"the oldest that torch{wanted} allows", is_lower_bound=True)
