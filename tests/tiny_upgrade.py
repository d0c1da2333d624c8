"""Tiny releases that are numbered as real ones, so that the shipped record applies to them."""

import pytest
from tiny import TinyIndex

VERSIONS = ["2.5.1", "2.6.0", "2.7.0", "2.7.1", "2.8.0", "2.9.0"]
TORCH = """
import os, signal, time, types, warnings
MINOR = int(__version__.split(".")[1])

def load():
    if MINOR >= 6:
        raise ValueError("The file is refused. Please pass trusted=True instead.")

def _old_plateau(optimizer, verbose=False): pass
def _plateau(optimizer): pass
lr_scheduler = types.SimpleNamespace(ReduceLROnPlateau=_plateau if MINOR >= 7 else _old_plateau)
optim = types.SimpleNamespace(lr_scheduler=lr_scheduler)

def _deep():
    warnings.warn("quantize is deprecated. Use shrink instead.", DeprecationWarning)

def quantize():
    if MINOR >= 8:
        _deep()
    return 0.25 if MINOR >= 9 else 0.5

def reworded():
    name, kind = ("`old_api`", FutureWarning) if MINOR >= 7 else ("old_api", UserWarning)
    warnings.warn(f"{name} is deprecated, and will go", kind)

def briefly_broken():
    assert MINOR != 6

def crash():
    if MINOR >= 8:
        os.kill(os.getpid(), signal.SIGSEGV)

def hoard():
    time.sleep(0.05)
    return b"x" * (90_000_000 if MINOR >= 9 else 1_000_000)

if MINOR < 8:
    def private(): pass
"""


def add_releases(index):
    for month, version in enumerate(VERSIONS, 1):
        index.add("torch", version, f"2025-{month:02}-01", code=TORCH)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """Most of a test's time would go into its environments, so a module's tests share them."""
    index = TinyIndex()
    add_releases(index)
    yield index, tmp_path_factory.mktemp("cache")
    index.stop()


@pytest.fixture
def torches(shared, monkeypatch):
    index, cache = shared
    monkeypatch.setenv("PIP_INDEX_URL", index.url)
    monkeypatch.setenv("TORCH_REPRO_CACHE", str(cache))
    return index


def found(answer):
    return [(f["kind"], f["file"], f["line"], f["release"]) for f in answer["findings"]]
