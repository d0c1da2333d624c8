import pytest
from packaging.version import Version
from replay import REAL_RELEASES

from torch_repro._common.errors import InputError
from torch_repro._install.pins import load_pins


def test_the_pins_hold_the_reports_and_every_minor_release():
    pins = load_pins()
    lines = {(pin.torch, pin.cuda, pin.extras) for pin in pins.images}
    assert {("1.9.0", "11.1", ()), ("1.11.0", "11.3", ("apex",)), ("1.12.0", "11.6", ())} <= lines
    assert all(pins.for_release(release) for release in REAL_RELEASES)
    assert [pin.cuda for pin in pins.for_release(Version("2.1.2"))] == ["12.1", "11.8"]
    assert pins.for_release(Version("2.1.2"))[0].torchvision is None


def test_broken_pins_are_named(script, monkeypatch):
    pins = script('images = [{ torch = "1.0.0", cuda = "ten", python = "3.8" }]', "pins.toml")
    monkeypatch.setenv("TORCH_REPRO_PINS", str(pins))
    with pytest.raises(InputError, match=r"pins.toml.*images\[0\].cuda"):
        load_pins()


def test_pins_are_listed_without_an_engine(cli):
    listed = " ".join(cli("images", "list").stdout.split())
    assert "1.11.0 0.12.0 11.3 3.8 apex" in listed
    assert "No Docker engine" in listed


def test_the_first_pin_is_a_build_without_known_faults():
    first = {r: load_pins().cuda_for(Version(r))[0] for r in ("1.0.0", "1.1.0", "2.0.0")}
    assert first == {"1.0.0": "10.0", "1.1.0": "10.0", "2.0.0": "11.7"}
