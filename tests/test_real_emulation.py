"""Programs that work on a real GPU, on real releases with an emulated one. It takes a while."""

import pytest
from places import DATA

import torch_repro

pytestmark = pytest.mark.real

PROGRAMS = sorted((DATA / "cuda_programs").glob("*.py"))


@pytest.mark.parametrize("release", ["1.11.0", "2.1.2", "2.5.1", "2.16.0"])
def test_no_correct_program_is_called_a_failure(release, cli):
    probes = {
        program.name: torch_repro.run(program, release, device="emulated-cuda")
        for program in PROGRAMS
    }
    cli("cache", "prune")
    assert {name for name, probe in probes.items() if probe.verdict != "cannot_run"} == set()
    ended_well = [p for p in probes.values() if p.detail == "no error from the host code"]
    assert len(ended_well) >= len(PROGRAMS) / 3
