"""On real releases, from the user's own index: nox -s tests -- -m real"""

import pytest
from places import ROOT

pytestmark = pytest.mark.real

JIT_TWO_FC = ROOT / "repros" / "jit_two_fc.py"


def test_the_first_report_was_fixed_in_1_12(cli):
    (window,) = cli.json("bisect", JIT_TWO_FC, "--from", "1.11", "--to", "1.12")["windows"]
    assert (window["last_bad"], window["fixed_in"]) == ("1.11.0", "1.12.0")
    cli("cache", "prune")


def test_the_first_report_shows_in_its_own_words_on_an_emulated_gpu(cli):
    done = cli("run", JIT_TWO_FC, "--torch", "1.11.0", "--device", "emulated-cuda")
    assert "expected scalar type Half but found Float" in done.stdout
    with_torchvision = JIT_TWO_FC.with_name("deform_conv_half_offsets.py")
    cli("run", with_torchvision, "--torch", "1.11.0", "--device", "emulated-cuda")
    cli("cache", "prune")
