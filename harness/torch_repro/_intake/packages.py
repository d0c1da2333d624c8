"""The packages that a report asks for, which need the user's consent before they are installed."""

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from torch_repro._common.errors import InputError
from torch_repro._common.text import join_names
from torch_repro._intake.names import PACKAGES
from torch_repro._script.header import parse_header
from torch_repro._script.options import Options
from torch_repro._script.repro import EXTRAS, Repro

_COME_WITH_TORCH = (*EXTRAS, "torch", "torchvision", "torchaudio", "numpy")


def refuse_unknown_packages(repro: Repro, name: str, options: Options) -> None:
    """Raise InputError if only the report's own header vouches for one of them."""
    if options.yes or options.dry_run or options.python is not None or not repro.about.untrusted:
        return
    named = map(_name, parse_header(repro.source, name).dependencies)
    known = set(map(_name, [*PACKAGES.values(), *_COME_WITH_TORCH, *options.requirements]))
    if unknown := [package for package in named if package not in known]:
        raise InputError(
            f"{name} asks for {join_names(unknown)}, and installing a package can run its code "
            "unconfined.",
            "If you trust those packages, add --yes.",
        )


def _name(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)
