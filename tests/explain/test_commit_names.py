"""A commit that only began to use a name is not blamed for a later change to what it means."""

import pytest
from test_commits import explain, history, named, publish  # noqa: F401 - fixtures
from tiny_history import IO, WORKS

SIZES = "torch/sizes.py"
PICK = "def pick():\n    return {}\n"
HELPERS = {"torch/one.py": PICK.format(1), "torch/zero.py": PICK.format(0)}
CALLS = "from torch import sizes\ndef save():\n    return 1 / sizes.pick()\n"
DERIVES = "from .sizes import SIZE\nSCALE = 2 * SIZE\ndef save():\n    return 1 / SCALE\n"
DEFAULTS = "import torch.sizes\ndef save(size=torch.sizes.{}):\n    return 1 / size\n"
EITHER = "if {}:\n    from .one import pick\nelse:\n    from .zero import pick\n"


@pytest.fixture
def blame(history, publish, explain):  # noqa: F811
    def blame(caller, first, meanwhile, last):
        old = history.commit("Start", {IO: WORKS, SIZES: first} | HELPERS)
        history.commit("Use it (#1)", {IO: caller, SIZES: meanwhile})
        publish({"2.0.0": old, "2.1.0": history.commit("Break it (#2)", {SIZES: last})})
        return [number for _, number, is_proven in named(explain()) if is_proven]

    return blame


@pytest.mark.parametrize(
    ("caller", "works", "broken"),
    [
        (DERIVES, "SIZE = 1", "SIZE = 0"),
        (DEFAULTS.format("pick()"), PICK.format(1), PICK.format(0)),
        pytest.param(DEFAULTS.format("SIZE"), "SIZE = 1", "SIZE = 0", marks=pytest.mark.slow),
        (CALLS, "from .one import pick", "from .zero import pick"),
        pytest.param(
            CALLS,
            "NEW = True\n" + EITHER.format("NEW"),
            "NEW = False\n" + EITHER.format("NEW"),
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_name_is_followed_into_another_file(blame, caller, works, broken):
    assert blame(caller, works, works, broken) == [2]


@pytest.mark.slow
@pytest.mark.parametrize(
    "versions",
    [
        ["from .one import *", "from .one import *", "from .zero import *"],
        [EITHER.format(False), EITHER.format(True), EITHER.format(False)],
    ],
)
def test_what_cannot_be_transplanted_proves_no_commit(blame, versions):
    assert blame(CALLS, *versions) == []
