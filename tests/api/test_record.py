"""The record's file, its wording, and what the published record says of real releases."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.version import Version
from tiny_record import tiny_record

from torch_repro._api.record import shipped_record
from torch_repro._api.store import Member
from torch_repro._api.wording import story
from torch_repro._results.folder import shipped_results

MEMBERS = {
    "p": "x",
    "r": Member(is_function=True, raises="It is gone."),
    "?": Member(is_unknown=True),
}
APIS = st.dictionaries(
    st.sampled_from(["torch.a", "torch.m.a", "torch.m.b"]), st.sampled_from("xy")
)


def life_of(folder, letters):
    releases = {
        f"1.{minor}": {"torch.op": MEMBERS[letter]} if letter in MEMBERS else {}
        for minor, letter in enumerate(letters)
    }
    return tiny_record(folder, releases).lifetime("torch.op")


@settings(max_examples=15)
@given(st.lists(APIS, min_size=3, max_size=3), st.permutations(range(3)))
def test_the_order_of_surveys_does_not_change_the_file(apis, order):
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        tiny_record(Path(one), {f"1.{minor}": api for minor, api in enumerate(apis)})
        tiny_record(Path(other), {"1.1": {"torch.replaced.later": "x"}})
        for minor in order:
            tiny_record(Path(other), {f"1.{minor}": apis[minor]})
        assert Path(one, "api.zip").read_bytes() == Path(other, "api.zip").read_bytes()


@pytest.mark.parametrize(
    ("letters", "wanted"),
    [
        ("ppp", "is in every release of torch from 1.0 to 1.2."),
        ("aaa", "is in no release of torch from 1.0 to 1.2."),
        ("a?a", "is not in the record, which cannot tell whether it exists."),
        ("apa", "came in torch 1.1, and was removed in torch 1.2."),
        ("?p?a", "came by torch 1.1, and was removed by torch 1.3."),
        ("pra", "was removed in torch 1.1."),
        ("ppr", "was removed in torch 1.2: its name remains, but a call raises an error."),
        ("papa", "is missing in torch 1.1, and was removed in torch 1.3."),
        ("p?p", "is in torch 1.0, 1.2."),
        ("pp?", "is in torch 1.0 to 1.1. The record cannot tell whether 1.2 has it."),
        ("arr", "only raises an error in torch 1.1 to 1.2."),
    ],
)
def test_the_story_claims_only_what_was_seen(tmp_path, letters, wanted):
    assert story(life_of(tmp_path, letters)) == wanted


@pytest.mark.parametrize("letters", ["aaa", "??a", "pp?", "pap", "arr"])
def test_a_removal_needs_a_presence_and_a_certain_loss(tmp_path, letters):
    life = life_of(tmp_path, letters)
    assert life.removal(Version("1.2")) is life.removal(Version("9.9")) is None


def test_the_published_record_has_the_tables_releases_and_is_small():
    record = shipped_record()
    assert set(record.releases) <= set(shipped_results().read().releases)
    assert len(record.releases) >= 53
    assert all(build.sha256 and build.torchvision for build in record.store.builds.values())
    assert record.store.path.stat().st_size < 3_000_000


@pytest.mark.parametrize(
    ("name", "keyword", "added", "removed"),
    [
        ("torch.optim.lr_scheduler.ReduceLROnPlateau", "verbose", None, "2.7.0"),
        ("torch.utils.data.Sampler", "data_source", None, "2.10.0"),
        (
            "torchvision.models.detection.backbone_utils.resnet_fpn_backbone",
            "pretrained",
            "1.1.0",
            None,
        ),
        ("torch._six.inf", "", None, "2.0.0"),
        ("torch.qr", "", None, "2.14.0"),
        ("torch.Tensor.symeig", "", None, "2.0.0"),
        ("torch.compile", "", "2.0.0", None),
        ("torch.load", "weights_only", "1.13.0", None),
        ("torch.div", "rounding_mode", "1.8.0", None),
        ("torch.Tensor.sum", "axis", "1.2.0", None),
        ("torch.has_cuda", "", "1.1.0", None),
        ("torch.nn.Linear.state_dict", "", None, None),
        ("torch.backends.cudnn.benchmark", "", None, None),
        ("torchvision.transforms.functional_tensor", "", "1.4.0", "2.2.0"),
    ],
)
def test_known_changes_are_in_the_published_record(name, keyword, added, removed):
    life = shipped_record().lifetime(name, keyword)
    assert life.is_known
    assert (life.added_in, life.removed_in) == tuple(v and Version(v) for v in (added, removed))


@pytest.mark.parametrize(("name", "keyword"), [("Tensor.new", "data"), ("special.xlogy", "self")])
def test_a_keyword_is_kept_where_a_compiler_has_cut_its_text(name, keyword):
    record = shipped_record()
    name = f"torch.{name}"
    assert record.lifetime(name, keyword).lacking() == record.lifetime(name).lacking()
