"""What the package that --package names says about itself, once it is installed."""

from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from torch_repro._common.errors import ReproError
from torch_repro._runner.runner import Runner
from torch_repro._script.repro import load_repro

_DESCRIBE = Path(__file__).parent / "inside" / "describe_package.py"


@dataclass(frozen=True)
class Installed:
    modules: list[str]  # the top-level names that it installs
    links: list[tuple[str, str]]  # the labels and URLs in its metadata


def installed(runner: Runner) -> Installed:
    program = replace(load_repro(_DESCRIBE), arguments=(runner.package,))
    outcome = replace(runner, repro=program, keep=("package.json",)).run_or_raise()
    if not outcome.passed:
        cause = f"The metadata of {runner.package} {runner.release} could not be read"
        raise ReproError(f"{cause}: {outcome.headline}", outcome.next_step)
    return msgspec.json.decode(outcome.files["package.json"], type=Installed)
