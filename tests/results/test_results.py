import json
from functools import reduce
from html import escape
from pathlib import Path

import pytest
from fake_results import TIMED_OUT, cell, header, measured, script_with
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from packaging.version import Version

from torch_repro._answer.markdown import as_markdown
from torch_repro._common.errors import InputError
from torch_repro._results.cell import anonymise
from torch_repro._results.folder import Results, ResultsFile, ResultsFolder
from torch_repro._results.table import make_table
from torch_repro._table.answer import merge_blocks
from torch_repro._table.publish import merge, publish

BUG = "RuntimeError: broken"


@st.composite
def files(draw):
    days = st.sampled_from(["2026-01-01", "2026-01-02"])
    one = st.builds(
        cell, st.sampled_from(["1.9.0", "1.10.0"]), st.sampled_from(["passes", BUG]), day=days
    )
    return ResultsFile(header(day=draw(days))).with_cells(draw(st.lists(one, max_size=3)))


@given(st.lists(files(), min_size=1, max_size=4), st.data())
def test_merging_in_any_order_gives_the_same(shards, data):
    merged = reduce(ResultsFile.merge, shards)
    assert (
        reduce(ResultsFile.merge, data.draw(st.permutations(shards)))
        == merged
        == merged.merge(merged)
    )
    assert {c.key for c in merged.cells} == {c.key for shard in shards for c in shard.cells}


@pytest.mark.parametrize(("first", "second"), [("passes", BUG), (BUG, "passes")])
def test_of_one_days_cells_the_later_wins_a_merge(tmp_path, first, second):
    old = ResultsFolder(tmp_path).add_cells("bug", header(), [cell("1.0.0", first)])
    new = ResultsFolder(tmp_path).add_cells("bug", header(), [cell("1.0.0", second)])
    assert ResultsFolder(tmp_path).add_cells("bug", header(), [cell("1.0.0", second)]) == new
    stopped = ResultsFile(header(), (cell("1.0.0", TIMED_OUT, day="2026-02-02"),))
    assert old.merge(new) == new.merge(old) == new.merge(stopped) == new != old


def test_a_merge_keeps_the_day_of_a_script_that_is_the_same(tmp_path):
    ResultsFolder(tmp_path / "table").add_cells("bug", header(day="2026-01-01"), [cell("1.0.0")])
    ResultsFolder(tmp_path / "shard").add_cells("bug", header(day="2026-03-03"), [cell("1.1.0")])
    merge([tmp_path / "shard"], tmp_path / "table")
    merged = ResultsFolder(tmp_path / "table").read().repros["bug"]
    assert (merged.header.day, len(merged.cells)) == ("2026-01-01", 2)


def test_an_edited_script_outlives_the_cells_of_its_old_text(tmp_path):
    for name in ("old", "new"):
        ResultsFolder(tmp_path / name).add_cells(
            "bug", header("z = 1"), [cell("1.0.0"), cell("1.1.0")]
        )
    ResultsFolder(tmp_path / "new").add_cells(
        "bug", header("a = 2", hash="a"), [cell("1.1.0", BUG, hash="a")]
    )
    assert merge([tmp_path / "new"], tmp_path / "old").outdated == ["bug"]
    assert [c.message for c in ResultsFolder(tmp_path / "old").read().repros["bug"].cells] == [
        "broken"
    ]


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda text: text.replace('"schema":1', '"schema":2'), "has schema 2"),
        (lambda text: text + "<<<<<<< HEAD\n", "damaged on line 3"),
        (lambda text: "", "damaged on line 1"),
    ],
)
def test_a_file_that_cannot_be_read_is_named_and_left_alone(tmp_path, damage, said):
    ResultsFolder(tmp_path).add_cells("bug", header(), [cell("1.0.0")])
    file = tmp_path / "bug.jsonl"
    file.write_text(damaged := damage(file.read_text()))
    with pytest.raises(InputError, match=f"bug.jsonl.* {said}"):
        ResultsFolder(tmp_path).add_cells("bug", header(), [cell("1.1.0")])
    assert file.read_text() == damaged


def test_messages_lose_paths_and_addresses():
    text = 'File "/home/A L/x/bug.py" /opt/torch/a.cpp:3 http://a:b@c.test/d 10.0.0.7 1/2 a/b </b>'
    cleaned = 'File "bug.py" a.cpp:3 <address> <address> 1/2 a/b </b>'
    assert anonymise(text, [Path("/home/A L")]) == cleaned


@pytest.mark.parametrize(
    ("text", "cleaned"),
    [
        ("'/tmp/torchinductor_alice'", "'torchinductor_<name>'"),
        ("denied: '/home/bob', /Users/bob.", "denied: '/…', /…."),
        ("/mnt/Alice Smith/data/x.pt or '/mnt/my disk/y.pt'", "x.pt or 'y.pt'"),
        ("g++ -I/data/alice/include -isystem/a/b x.cpp", "g++ -Iinclude -isystemb x.cpp"),
        ("cannot reach 10.1.2.3.", "cannot reach <address>."),
        ("[fd00::1]:29500 fe80::1%eth0", "<address>:29500 <address>"),
        ("[gpu7]:29500 a.b.example:29500", "<address>:29500 <address>:29500"),
        ("host='a' bob@b.example.com.", "host='<address>' <address>."),
        ("carol on box-7: /data/carol /tmp/x-root", "<name> on <name>: <name> x-<name>"),
        ("the root of carols", None),
        ("c10::add x[1::2] torch.nn.functional Blas.cpp:1234 version 8.9.2.26 12:30:01", None),
    ],
)
def test_messages_lose_users_and_hosts(text, cleaned):
    assert anonymise(text, [], ["carol", "box-7", "root"]) == (cleaned or text)


def test_merge_lists_what_is_newly_broken_and_newly_fixed(tmp_path):
    old, new = ResultsFolder(tmp_path / "old"), ResultsFolder(tmp_path / "new")
    for name, before, after in (("a", "passes", BUG), ("b|", BUG, "passes"), ("c", BUG, BUG)):
        old.add_cells(name, header(), [cell("1.0.0", before)])
        new.add_cells(name, header(), [cell("1.1.0", after)])
    page = as_markdown(merge_blocks(merge([new.path], old.path)))
    broken, fixed = page.split("**Newly fixed**")
    assert "| a | CPU | reproduces on 1.1.0 | passes on 1.0.0 |" in broken
    assert r"| b\| | CPU | passes on 1.1.0 | reproduces on 1.0.0 |" in fixed
    assert "| c |" not in page
    assert as_markdown(merge_blocks(merge([new.path], old.path))) == "No verdict changed."


@pytest.mark.parametrize("places", [[], [""], ["cpu-0", "cuda-0"]])
def test_merge_finds_shards_flat_or_nested(places):
    with pytest.raises(InputError, match="holds no results"):
        merge([shards := Path("shards")], Path("results"))
    shards.mkdir()
    for number, place in enumerate(places):
        ResultsFolder(shards / place).add_cells(f"bug{number}", header(), [cell("1.0.0")])
    merge([shards], Path("results"))
    assert len(ResultsFolder(Path("results")).files()) == len(places)


def test_summaries_of_measured_histories(tmp_path):
    rows = {row.name: row.devices for row in make_table(measured(tmp_path).read()).rows}
    expected = {
        "attention_window_nan": "fails 2.3.0–2.4.0 · fixed in 2.4.1",
        "autocast_cat_half": "fails 1.10.0–1.12.1 · fixed in 1.13.0 · fails again 2.0.0–2.16.0"
        " · not fixed · cannot run before 1.10.0",
        "autocast_no_grad_cache": "fails 1.10.0–2.10.0 · fixed in 2.11.0"
        " · cannot run before 1.10.0",
        "load_numpy_scalar_default": "changed in 2.6.0 · fails 2.6.0–2.16.0",
    }
    assert {name: rows[name]["CPU"].summary for name in expected} == expected
    assert "cannot run after 2.15.0" in rows["trace_under_autocast"]["CPU"].summary
    assert rows["attention_window_nan"]["CUDA"].summary == "not run: the script uses no GPU"


def row_of(cells, script="import torch"):
    releases = sorted({c.release for c in cells})
    return make_table(
        Results(releases, {"bug": ResultsFile(header(script)).with_cells(cells)})
    ).rows[0]


@pytest.mark.parametrize(
    ("kind", "results", "summary"),
    [
        ("bug", [BUG, BUG, BUG], "fails 1.0–1.2 · not fixed"),
        ("bug", [BUG, TIMED_OUT, BUG], "fails 1.0, 1.2 · not fixed"),
        ("bug", ["passes", TIMED_OUT], "no bug seen · passes 1.0"),
        (
            "bug",
            [BUG, "E: other", BUG, "passes"],
            "fails 1.0 · fails in another way on 1.1 · fails again 1.2 · fixed in 1.3",
        ),
        (
            "bug",
            ["passes", TIMED_OUT, BUG],
            "fails 1.2 · not fixed · cannot run on 1.1 · passes on 1.0",
        ),
        ("mistake", [BUG, BUG], "fails 1.0–1.1"),
        ("mistake", [BUG, "passes"], "fails 1.0 · passes from 1.1"),
        (
            "change",
            [TIMED_OUT, BUG],
            "changed in 1.1 or earlier · fails 1.1 · cannot run before 1.1",
        ),
        ("change", [BUG, "passes"], "fails 1.0 · changed in 1.1"),
        ("change", ["passes", BUG, "passes"], "changed in 1.1 · fails 1.1 · passes from 1.2"),
    ],
)
def test_summaries_claim_only_what_ran(kind, results, summary):
    cells = [cell(f"1.{minor}", result) for minor, result in enumerate(results)]
    assert row_of(cells, script_with(kind=kind)).devices["CPU"].summary == summary


def test_a_lane_with_one_release_says_so_once(tmp_path):
    folder = ResultsFolder(tmp_path)
    folder.add_releases(map(Version, ["1.0.0", "1.1.0", "1.2.0"]))
    folder.add_cells("bug", header(), [cell("1.1.0", BUG)])
    (row,) = make_table(folder.read()).rows
    assert row.devices["CPU"].summary == "fails 1.1.0 · no other release was run"


def test_a_release_that_was_not_run_makes_no_boundary_and_lanes_stay_apart(tmp_path):
    folder = ResultsFolder(tmp_path / "results")
    folder.add_releases(map(Version, ["1.0.0", "1.1.0", "1.2.0"]))
    gpu = [cell("1.1.0", device="cuda", cuda=cuda) for cuda in ("11.8", "9.0")]
    folder.add_cells("bug", header(), [cell("1.0.0", BUG), cell("1.2.0"), *gpu])
    publish(folder.path, tmp_path / "site")
    lanes = json.loads((tmp_path / "site/table.json").read_text())["repros"][0]["lanes"]
    assert list(lanes) == ["CPU", "CUDA"]
    assert list(lanes["CUDA"]["variants"]) == ["CUDA 9.0", "CUDA 11.8"]
    assert lanes["CPU"]["summary"] == "fails 1.0.0 · not run on 1.1.0 · passes on 1.2.0"
    assert [c["verdict"] for c in lanes["CUDA"]["cells"]] == ["passed", "passed"]


def on_gpu(torch, cuda, result="passes", **fields):
    return cell(torch, result, device="cuda", cuda=cuda, **fields)


def test_cuda_variants_share_one_history():
    other, reworded = "ValueError: other", "RuntimeError: in other words"
    cells = [
        *(on_gpu("1.0", "9.0", TIMED_OUT), on_gpu("1.0", "9.2")),
        *(on_gpu("1.1", "9.2", other), on_gpu("1.1", "10.0", reworded), on_gpu("1.1", "10.1")),
        on_gpu("1.2", "11.8", BUG),
        *(on_gpu("1.3", "12.1", other), on_gpu("1.3", "12.4")),
        *(on_gpu("1.2", "11.7", BUG, workaround=True), on_gpu("1.2", "11.8", workaround=True)),
    ]
    row = row_of(cells, f'# /// script\n# [tool.torch-repro]\n# error = "{BUG}"\n# ///\npass')
    results = row.devices["CUDA"]
    assert results.summary == "fails 1.1–1.2 · fixed in 1.3"
    assert results.variants["CUDA 9.2"] == {"passed": "1.0", "other_failure": "1.1"}
    assert results.variants["CUDA 10.0"] == {"reproduced": "1.1"}
    assert results.workaround_ranges == {"reproduced": "1.2"}
    assert (row.errors, row.other_errors) == ([BUG, reworded], [other, "stopped"])


def test_a_fix_that_comes_with_a_new_cuda_is_news(tmp_path):
    ResultsFolder(tmp_path / "old").add_cells("bug", header(), [on_gpu("1.0.0", "11.8", BUG)])
    ResultsFolder(tmp_path / "new").add_cells("bug", header(), [on_gpu("1.1.0", "12.1")])
    (change,) = merge([tmp_path / "new"], tmp_path / "old").changes
    assert (change.news, change.lane) == ("newly fixed", "CUDA")


def test_without_the_hinted_release_not_every_failure_is_the_bug(tmp_path):
    script = '# /// script\n# [tool.torch-repro]\n# seen-on = "1.1.0"\n# ///\npass'
    cells = [cell("1.0.0", BUG), cell("1.2.0", "ValueError: other")]

    def verdicts(cells):
        ResultsFolder(tmp_path).add_cells("bug", header(script), cells)
        (row,) = make_table(ResultsFolder(tmp_path).read()).rows
        return list(row.devices["CPU"].history.verdicts.values())

    assert verdicts(cells) == ["other_failure", "other_failure"]
    hinted = on_gpu("1.1.0", "11.8", "RuntimeError: in other words")
    assert verdicts([hinted]) == ["reproduced", "other_failure"]


def test_publish_replaces_its_own_files_and_no_others(tmp_path, script):
    folder, site = ResultsFolder(tmp_path / "results"), tmp_path / "site"
    for name in ("kept", "gone"):
        folder.add_cells(name, header(), [cell("1.0.0")])
    mine = script("mine", "site/repros/kept.py")
    with pytest.raises(InputError, match="in the way"):
        publish(folder.path, site)
    mine.rename(site / "repros/mine.py")
    publish(folder.path, site)
    (folder.path / "gone.jsonl").unlink()
    publish(folder.path, site)
    assert sorted(path.name for path in (site / "repros").iterdir()) == [
        "kept.html",
        "kept.py",
        "mine.py",
    ]


def test_text_stays_text_in_markdown(tmp_path):
    message = "a | b <img src=x> `c` *d* [e](f) \\|"
    ResultsFolder(tmp_path / "results").add_cells(
        "bug", header(), [cell("1.0.0", f"Error: {message}")]
    )
    publish(tmp_path / "results", tmp_path / "site")
    html = MarkdownIt("js-default", {"html": True}).render((tmp_path / "site/table.md").read_text())
    assert f"<td>Error: {escape(message, quote=False)}</td>" in html


@pytest.mark.parametrize("day", ["2025-01-01", "2026-01-01", "2027-01-01"])
@pytest.mark.parametrize("revision", [1, 2, 3])
def test_cells_of_another_text_are_refused_and_none_is_lost(tmp_path, day, revision):
    ours, theirs = ResultsFolder(tmp_path / "ours"), ResultsFolder(tmp_path / "theirs")
    ours.add_cells("bug", header(revision=2), [cell("1.0.0")])
    other = header("x = 1", hash="x", day=day, revision=revision)
    theirs.add_cells("bug", other, [cell("1.1.0", hash="x")])
    before = ours.read(), theirs.read()
    with pytest.raises(InputError, match="bug come from two texts"):
        merge([theirs.path], ours.path)
    assert (ours.read(), theirs.read()) == before
