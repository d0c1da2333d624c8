"""Survey a release's API by importing it."""

import gzip
from dataclasses import replace
from pathlib import Path

import msgspec
from packaging.version import Version

from torch_repro._api.store import Survey
from torch_repro._common.errors import ReproError
from torch_repro._runner.runner import Runner
from torch_repro._runner.session import Session
from torch_repro._script.repro import Needs, load_repro

_PROGRAM = Path(__file__).parent / "inside" / "api_survey.py"
_OUTPUT = "survey.json.gz"


def survey_release(session: Session, release: Version) -> Survey:
    """It has the torchvision that goes with the release."""
    program = replace(load_repro(_PROGRAM), needs=Needs(torchvision=True))
    runner = replace(Runner.on(session, program, release), keep=(_OUTPUT,))
    outcome = runner.run_or_raise("importing its modules", fresh=True)
    if _OUTPUT not in outcome.files:
        cause = f"torch {release} could not be surveyed: {outcome.headline}"
        raise ReproError(cause, outcome.next_step)
    return msgspec.json.decode(gzip.decompress(outcome.files[_OUTPUT]), type=Survey)
