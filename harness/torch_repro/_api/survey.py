"""Survey a release's API by importing it."""

import gzip
from dataclasses import replace
from pathlib import Path

import msgspec
from packaging.version import Version

from torch_repro._api.store import Survey
from torch_repro._common.errors import NoBuildError, ReproError, UnavailableError
from torch_repro._runner.runner import Runner
from torch_repro._runner.session import Session
from torch_repro._script.repro import Needs, load_repro
from torch_repro._verdict.outcome import Ending

_PROGRAM = Path(__file__).parent / "inside" / "api_survey.py"
_OUTPUT = "survey.json.gz"


def survey_release(session: Session, release: Version) -> Survey:
    """It has the torchvision that goes with the release."""
    program = replace(load_repro(_PROGRAM), needs=Needs(torchvision=True))
    runner = replace(Runner.on(session, program, release), keep=(_OUTPUT,))
    outcome = runner.run("importing its modules", fresh=True)
    if outcome.ending is Ending.NO_BUILD:
        raise NoBuildError(outcome.headline)
    if _OUTPUT not in outcome.files:
        raise UnavailableError(outcome.headline, outcome.next_step)
    if outcome.is_cpu_build:
        raise ReproError(
            f"The index has torch {release} only as a +cpu build, whose names for CUDA would count "
            "as removed.",
            "Use an index that has PyPI's builds.",
        )
    survey = msgspec.json.decode(gzip.decompress(outcome.files[_OUTPUT]), type=Survey)
    survey.sha256 = session.installer.resolver.resolve(runner.spec).torch.sha256
    return survey
