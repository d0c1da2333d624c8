"""A new survey of a real release finds what the published record holds."""

from pathlib import Path

import pytest

from torch_repro._api.record import Record, shipped_record

pytestmark = pytest.mark.real


def test_the_survey_of_a_real_release_can_be_repeated(cli):
    cli("survey", "--releases", "1.8.0")
    ours, published = Record(Path("results/api.zip")), shipped_record()
    (release,) = ours.releases
    names = [
        f"{owner}.{name}" for owner in ("torch", "torch.Tensor") for name in ours.members(owner)
    ]
    assert len(names) > 1500
    for name in names:
        assert ours.lifetime(name).at(release) == published.lifetime(name).at(release), name
    assert "rounding_mode" in ours.lifetime("torch.div").at(release).parameters
