"""Which wheel of a release to run, on which Python, and with which torchvision."""

import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from packaging.version import Version

from harness.core.cuda import KNOWN_CUDA, Gpu, cuda_of, variant_of
from harness.core.errors import NoBuildError
from harness.core.repro import OLDEST_PYTHON, Needs
from harness.packages.files import File, Target, allows
from harness.packages.index import Index
from harness.packages.torchvision import torchvision_for

USUAL_PYTHONS = {7: Version("0"), 8: Version("1.4"), 11: Version("2.1")}
"""Minor versions of Python 3, and the release from which each is preferred."""
_NEWEST_PYTHON = 40


@dataclass(frozen=True)
class Wish:
    """The build that a back end asks for. `gpu` and `cuda` are demands; the rest, preferences."""

    target: Target
    gpu: Gpu | None = None
    cuda: str | None = None
    variants: tuple[str, ...] = ()
    """To try before the default index's build."""
    python: int | None = None
    torchvision: str | None = None
    """A version, or empty for whichever matches, to install even if the script does not need it."""

    def objection(self, cuda: str | None, release: Version) -> str | None:
        """Why a build for that CUDA version, or for none, will not do."""
        if self.cuda and cuda != self.cuda:
            return f"the build on offer is for {f'CUDA {cuda}' if cuda else 'the CPU'}"
        if self.gpu:
            return (
                self.gpu.incompatibility(cuda, release)
                if cuda
                else "the build on offer has no CUDA"
            )
        return None


@dataclass(frozen=True)
class Build:
    torch: File
    python: int
    torchvision: File | None = None
    unpaired: bool = False
    """torchvision is wanted, but its wheels cannot be read, so the resolver must pair it."""


def builds_of(index: Index, release: Version, wish: Wish, needs: Needs) -> Iterator[Build]:
    """The ways to install a release, best first. If there is none, it raises and says why."""
    if wish.cuda and (objection := wish.objection(wish.cuda, release)):
        raise NoBuildError(f"{objection}.", "Choose another --cuda.")
    objections, found = [], False
    for variant in _variants(index, release, wish):
        wheels = [file for file in index.variant_files("torch", variant) if file.release == release]
        for build in _with_companions(index, release, wheels, wish, needs):
            if objection := _objection(index, build.torch, wish):
                objections.append(objection)
                break
            found = True
            yield build
    if not found:
        what = f"torch {release}" + (" with its torchvision" if needs.torchvision else "")
        demands = [
            wish.target.name,
            needs.requires_python and f"Python {needs.requires_python}",
            wish.cuda and f"CUDA {wish.cuda}",
            "this GPU" if wish.gpu else "",
        ]
        why = f": {objections[0]}" if objections else ""
        raise NoBuildError(
            f"There is no wheel of {what} for {' and '.join(filter(None, demands))}{why}."
        )


def _variants(index: Index, release: Version, wish: Wish) -> list[str]:
    if index.sources.channel:
        return list({file.variant for file in index.releases[release]})
    if wish.cuda:
        return [variant_of(wish.cuda), ""]
    fitting = [c for c in KNOWN_CUDA if wish.gpu and not wish.gpu.incompatibility(c, release)]
    listed = [file.variant for file in index.releases[release]]
    return list(dict.fromkeys([*wish.variants, "", *map(variant_of, fitting), *listed]))


def _objection(index: Index, torch: File, wish: Wish) -> str | None:
    if not wish.cuda and not wish.gpu:
        return None
    if torch.variant:
        return wish.objection(cuda_of(torch.variant), torch.release)
    # The default index's wheels do not name their CUDA version, but one small file in each does.
    text = index.read_member(torch, "torch/version.py") or ""
    if match := re.search(r"^cuda\b.*= *(?:None|['\"](\d+\.\d+))", text, re.MULTILINE):
        return wish.objection(match[1], torch.release)
    return "the build on offer does not tell its CUDA version" if wish.cuda else None


def _with_companions(
    index: Index, release: Version, wheels: Sequence[File], wish: Wish, needs: Needs
) -> Iterator[Build]:
    alone = [
        Build(torch, python)
        for python in _pythons(release, wheels, wish.python)
        if (torch := wish.target.best(wheels, python))
        and allows(torch.requires_python, python)
        and allows(needs.requires_python, python)
    ]
    if alone and (needs.torchvision or wish.torchvision is not None):
        partners = torchvision_for(index, alone[0].torch, wish.torchvision)
        for build in alone:
            if partners is None:
                yield Build(build.torch, build.python, unpaired=True)
            elif torchvision := wish.target.best(partners, build.python):
                yield Build(build.torch, build.python, torchvision)
    if not needs.torchvision:
        yield from alone


def _pythons(release: Version, wheels: Sequence[File], preferred: int | None) -> list[int]:
    """Three Pythons serve every release, so few are fetched and few boundaries change Python."""
    newest = _NEWEST_PYTHON
    if any(wheel.suits_any_python for wheel in wheels):
        preferred = preferred or sys.version_info.minor
        newest = max(preferred, sys.version_info.minor) + 4
    elif not preferred:
        preferred = max(minor for minor, since in USUAL_PYTHONS.items() if release >= since)
    return [*range(preferred, newest), *range(preferred - 1, OLDEST_PYTHON - 1, -1)]
