"""`known torch.NAME` answers from the published record."""

import json

import pytest
from fake_results import cell, header

import torch_repro
from torch_repro._results.folder import ResultsFolder

PLATEAU = "torch.optim.lr_scheduler.ReduceLROnPlateau"


@pytest.fixture
def known(tmp_path):
    """A folder of results without a record is quick to read, and uses the published record."""
    ResultsFolder(tmp_path).add_cells("bug", header(), [cell("2.6.0"), cell("2.7.0")])
    return lambda text, **more: torch_repro.known(text, results=tmp_path, **more)


def test_a_removed_keyword_comes_with_its_row(cli):
    answer = json.loads(cli("known", f"{PLATEAU}(verbose)", "--json").stdout)
    wanted = {"name": f"{PLATEAU}(verbose)", "added_in": None, "removed_in": "2.7.0"}
    assert answer["api"].items() >= wanted.items()
    assert [row["name"] for row in answer["repros"]] == ["plateau_verbose"]


def test_the_status_says_whether_the_name_is_known(cli, known, tmp_path):
    text = cli("known", "torch.symeig", "--results", tmp_path).stdout
    assert "torch.linalg.eigh" in text
    text = cli("known", "torch.nn.Linaer", "--results", tmp_path, code=1).stdout
    assert "Did you mean torch.nn.Linear?" in text


@pytest.mark.parametrize("typed", ["(verbose=True)", "( verbose= )", "(verbose)\r\n"])
def test_a_call_may_be_typed_as_in_code(known, typed):
    assert known(PLATEAU + typed).api.name == f"{PLATEAU}(verbose)"
    assert known(f"`{PLATEAU}()`").api.name == PLATEAU


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("torch.nn.Linear(bais)", "Did you mean torch.nn.Linear(bias)?"),
        ("torch.optm.Adam", "Did you mean torch.optim.Adam?"),
        ("torch.ops.aten.add", "cannot tell whether it exists"),
        ("torch.load(giraffe)", "cannot tell whether it exists"),
    ],
)
def test_an_unknown_name_is_corrected_or_left_open(known, text, said):
    answer = known(text)
    assert answer.api is None
    assert said in answer.summary


def test_a_name_is_judged_on_both_sides_of_an_upgrade(known):
    answer = known(f"{PLATEAU}(verbose)", torch="2.6.0", upgrade_to="2.7.0")
    assert answer.summary.endswith("torch 2.6.0 has it. torch 2.7.0 lacks it.")
