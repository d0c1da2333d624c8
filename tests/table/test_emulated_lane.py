"""The emulated GPU's lane: in the table, the site, `known`, `matrix`, `plan` and `bisect`."""

import json
from pathlib import Path

import pytest
from fake_results import (
    HALF,
    UNSCALE,
    cell,
    emulated,
    header,
    in_traceback,
    sample,
    script_with,
    with_emulated_lane,
)
from msgspec.structs import replace
from packaging.version import Version
from replay import REAL_RELEASES, outcome

import torch_repro
from torch_repro._answer.markdown import as_markdown
from torch_repro._install.spec import Target
from torch_repro._known import known, matching
from torch_repro._results.folder import Results, ResultsFile, ResultsFolder
from torch_repro._results.lane import WHAT_IT_IS
from torch_repro._results.table import make_table
from torch_repro._runner.session import Session
from torch_repro._script.header import EMULATED
from torch_repro._script.repro import load_repro
from torch_repro._table import cluster, markdown
from torch_repro._table.answer import Merge, merge_blocks
from torch_repro._table.publish import changes, publish
from torch_repro._verdict.outcome import Emulation, Ending, Outcome
from torch_repro._verdict.verdict import Verdict

on_linux = pytest.mark.skipif(
    Target.this_machine().platform != "linux-x86_64", reason="only there is a GPU emulated"
)
TWO_FC = "fails 1.9.0–1.11.0 · fixed in 1.12.0 · 27 of 44 releases tried"


def table_of(cells, **about):
    file = ResultsFile(header(script_with(**about))).with_cells(cells)
    return make_table(Results(REAL_RELEASES, {"bug": file}))


def lane_of(cells, **about):
    return table_of(cells, **about).rows[0].on(EMULATED)


@pytest.fixture
def results(tmp_path):
    return with_emulated_lane(tmp_path / "published").path


@pytest.mark.parametrize(
    ("cells", "summary"),
    [
        (sample(HALF, "1.9.0", "1.11.0", also=["1.9.0", "1.12.0"]), TWO_FC),
        (
            sample(HALF),
            "fails 1.6.0–2.16.0 · not fixed · not run before 1.6.0 · 25 of 44 releases tried",
        ),
        (sample("passes"), "no error from the host code on 1.6.0–2.16.0 · 25 of 44 releases tried"),
        (
            sample(HALF, "1.9.0", "1.11.0"),
            "fails 1.9.1–1.11.0 · not run on 1.12.0 · passes on 1.12.1"
            " · not run on 1.9.0 · passes on 1.8.1 · 25 of 44 releases tried",
        ),
        (
            [emulated("1.10.2"), emulated("1.11.0", HALF), emulated("1.12.0")],
            "fails 1.11.0 · fixed in 1.12.0",
        ),
    ],
)
def test_a_range_spans_untried_releases_and_a_boundary_does_not(cells, summary):
    assert lane_of(cells).summary == summary


def test_untried_releases_get_no_verdict():
    lane = lane_of(sample(HALF, "1.9.0", "1.11.0"))
    (window,) = lane.history.windows
    assert (window.last_good, window.fixed_in) == (None, None)
    assert Version("1.10.1") not in lane.history.verdicts
    assert lane.wordings(Verdict.REPRODUCED) == {HALF: "1.9.1 to 1.11.0 (where tried)"}


@pytest.mark.parametrize("facts", [Emulation(), None])
def test_a_cell_without_an_error_says_why_it_is_no_pass(facts):
    ((_, read, verdict),) = lane_of([replace(emulated("2.5.1"), emulation=facts)]).cells
    assert (verdict, read.headline) == (Verdict.CANNOT_RUN, "no error from the host code")


@pytest.mark.parametrize(
    ("plain", "result", "facts", "words"),
    [
        (HALF, "passes", {}, "works on"),
        (HALF, "passes", {"has_read": True}, "works on"),
        ("passes", "passes", {}, "gets no verdict on"),
        (None, "passes", {}, "gets no verdict on"),
        (
            HALF,
            "passes",
            {"has_read": True, "other_errors": ("the bug",)},
            "gets no verdict on",
        ),
        (HALF, HALF, {}, "fails on"),
        (HALF, "AssertionError: wrong", {"has_read": True}, "gets no verdict on"),
        (HALF, HALF, {"has_read": True, "ends_alike": True}, "gets no verdict on"),
    ],
)
def test_a_workaround_works_only_where_the_script_has_the_bug(plain, result, facts, words):
    cells = [emulated("2.4.1", HALF), emulated("2.5.1", result, workaround=True, **facts)]
    lane = lane_of(cells + ([emulated("2.5.1", plain)] if plain else []))
    assert markdown.describe_workaround(lane) == [f"{words} 2.5.1"]


def test_an_emulated_gpu_has_no_say_in_a_real_ones_lane():
    on_gpu = cell("2.5.1", UNSCALE, device="cuda", cuda="12.4")
    (row,) = table_of([on_gpu, emulated("2.4.1", UNSCALE)], **{"seen-on": "2.4.1"}).rows
    assert row.on("cuda").history.verdicts == {Version("2.5.1"): Verdict.OTHER_FAILURE}
    assert row.on(EMULATED).history.verdicts == {Version("2.4.1"): Verdict.REPRODUCED}
    assert row.on(EMULATED).variants == {}


def test_a_merge_names_the_lane():
    old = [emulated("2.5.1", HALF)]
    found = list(changes(table_of(old), table_of([*old, emulated("2.6.0")])))
    assert [(change.news, change.lane) for change in found] == [("newly fixed", "Emulated GPU")]
    assert as_markdown(merge_blocks(Merge(changes=found, outdated=[]))).endswith(WHAT_IT_IS)


def test_the_lane_is_published_apart_and_says_what_it_is(results, script):
    readme = script("<!-- table: written by torch-repro publish -->\n<!-- end of table -->", "R.md")
    publish(results, Path("site"), readme, "https://example.test/t", "https://example.test/r")
    assert f"| not run | {TWO_FC} |" in readme.read_text()
    assert "An [emulated GPU](docs/emulation.md) runs the host code" in readme.read_text()

    site = {p.relative_to("site").as_posix(): p.read_text() for p in Path("site").rglob("*.*")}
    assert "Nothing has been run on a GPU yet" in site["cuda.html"]
    assert "52 runs on an emulated GPU" in site["emulated.html"]
    for name in ("emulated.html", "repros/unscale.html", "table.md"):
        assert "its kernels do nothing" in site[name]
        assert "https://example.test/r/blob/HEAD/docs/emulation.md" in site[name]
    assert "mulated" not in site["repros/cpu_only.html"]
    assert (
        "Emulated GPU: the workaround works on 1.9.0 to 1.11.0 (where tried)." in site["table.md"]
    )
    assert "Fixed in 1.12.0 on an emulated GPU" in site["feed.xml"]
    assert "t/emulated.html" in site["sitemap.xml"]

    cpu_only, two_fc, _ = (repro["lanes"] for repro in json.loads(site["table.json"])["repros"])
    assert list(cpu_only) == ["CPU", "CUDA"]
    assert two_fc["CUDA"]["cells"] == []
    assert [two_fc["Emulated GPU"][key] for key in ("device", "note")] == [EMULATED, WHAT_IT_IS]
    assert [row.lane for row in torch_repro.read_results(results)].count("Emulated GPU") == 2


def test_a_table_without_such_cells_has_no_such_lane(tmp_path):
    ResultsFolder(tmp_path / "results").add_cells("bug", header(), [cell("2.5.1")])
    publish(tmp_path / "results", Path("site"))
    for name in ("index.html", "table.md", "table.json", "repros/bug.html"):
        assert "mulated" not in Path("site", name).read_text()
    assert not Path("site/emulated.html").exists()


@pytest.mark.parametrize(
    ("asked", "summary"),
    [
        (
            {"torch": "1.11.0"},
            "torch 1.11.0 has 2 known problems, 1 of them seen only on an emulated GPU",
        ),
        ({"torch": "2.5.1"}, "torch 2.5.1 has 1 known problem, as seen on an emulated GPU"),
        ({"torch": "1.11.0", "device": "cpu"}, "torch 1.11.0 has 1 known problem"),
        (
            {"torch": "1.11.0", "device": EMULATED},
            "As run on an emulated GPU, torch 1.11.0 has 2 known problems",
        ),
        (
            {"torch": "2.5.1", "device": "cuda"},
            "Nothing is known: no repro has run with torch 2.5.1 on a GPU",
        ),
        (
            {"torch": "1.8.1", "upgrade_to": "1.9.1"},
            "Upgrading torch from 1.8.1 to 1.9.1 brings 1 known problem, fixes none and leaves 1,"
            " as seen on an emulated GPU",
        ),
    ],
)
@on_linux
def test_known_names_the_emulator_in_its_first_sentence(results, asked, summary):
    found = torch_repro.known(results=results, **asked)
    assert found.summary == f"{summary}."
    assert (WHAT_IT_IS in found.notes) == ("emulated" in summary)
    assert "none of them run on a GPU (2 on an emulated one)" in found.notes[-1]


@pytest.mark.parametrize("device", [None, EMULATED])
def test_known_tells_of_a_release_in_a_gap_and_does_not_count_it(results, device):
    found = torch_repro.known(torch="2.5.0", device=device, results=results)
    assert found.repros == []
    assert found.notes[0].startswith("On an emulated GPU, unscale fails before and after 2.5.0")


def test_an_error_that_only_the_emulator_gave_is_found(cli, results):
    said = " ".join(cli("known", in_traceback(UNSCALE), "--results", results).stdout.split())
    assert "Releases on an emulated GPU: fails 1.6.0–2.16.0" in said
    assert WHAT_IT_IS in said


@pytest.mark.parametrize("device", ["cuda", EMULATED])
def test_a_run_that_looks_like_an_emulated_row_is_told_so(results, device):
    rows = make_table(ResultsFolder(results).read()).rows
    (row,) = matching.lookalikes(rows, [outcome(UNSCALE)], device)
    assert row.name == "unscale"
    assert WHAT_IT_IS in known.Entry(row).as_note()


def emulated_notes(answer):
    return [note for note in answer["notes"] if "emulated" in note]


@pytest.mark.slow
def test_a_bisect_on_the_cpu_tells_what_the_lane_found(cli, releases, script):
    assert emulated_notes(cli.json("bisect", script())) == []
    own = load_repro(script()).behaviour_hash
    folder = ResultsFolder(Path("results"))
    folder.add_releases(REAL_RELEASES)
    folder.add_cells("other", header(workaround_hash=own), [emulated("2.5.1", HALF)])
    folder.add_cells("renamed", header(hash=own), [cell("2.5.1", hash=own)])
    assert emulated_notes(cli.json("bisect", script())) == []

    cells = sample(HALF, "1.9.0", "1.11.0", also=["1.9.0", "1.12.0"], hash=own)
    folder.add_cells("renamed", header(hash=own), cells)
    answer = cli.json("bisect", script())
    (note,) = emulated_notes(answer)
    assert note.endswith(f"say: {TWO_FC}. To run that: --device emulated-cuda")
    assert answer["downloaded_bytes"] == 0


def test_the_shipped_lane_is_used_where_no_folder_has_one(results, monkeypatch, script):
    monkeypatch.setattr(known, "shipped_results", lambda: ResultsFolder(results))
    damaged = script('{"hash": "h"', "damaged/bug.jsonl").parent
    assert known.emulated_lane("h", None).summary == TWO_FC
    assert known.emulated_lane("h", damaged).summary == TWO_FC
    assert known.emulated_lane("another", None) is None


@pytest.fixture
def emulator(index, script, monkeypatch):
    """Runs are made up. Only 1.7.0 has an error, and 1.8.0 fails a check of uncomputed values."""
    for minor in range(5, 9):
        index.add("torch", f"1.{minor}.0")
    script(name="repros/bug.py")
    script(script_with(devices=["cpu"]), "repros/cpu_only.py")
    endings = {
        "1.6.0": (Ending.EXITED, "", Emulation(reached=((1, 1),))),
        "1.7.0": (Ending.RAISED, "RuntimeError", Emulation(raised_in="call", failed_at=((1, 1),))),
        "1.8.0": (Ending.RAISED, "AssertionError", Emulation(has_read=True, raised_in="raise")),
    }

    def run(_, job, fresh):
        ending, name, seen = endings[str(job.spec.torch)]
        setup = {"python": "3.8.0", "torch": str(job.spec.torch), "gpu": "Pretend", "cuda": "10.2"}
        return Outcome(
            ending, name, status=int(bool(name)), emulation=seen, setup=setup, day="2026-01-01"
        )

    monkeypatch.setattr(Session, "run", run)


@on_linux
def test_matrix_stores_what_happened_and_plan_knows_when_it_is_done(cli, emulator):
    def planned():
        return json.loads(cli("plan", "--size=1", "--json").stdout)

    assert planned()[EMULATED] == ["2/4", "3/4", "4/4"]
    assert torch_repro.matrix(device=EMULATED).written == 3
    cells = ResultsFolder(Path("results")).read().repros["bug"].cells
    assert [own.name for own in cells] == ["", "RuntimeError", "AssertionError"]
    assert (cells[0].ending, cells[2].emulation.has_read) == (Ending.EXITED, True)
    (row,) = torch_repro.read_results()
    assert list(row.verdicts.values()) == ["passed", "reproduced", "cannot_run"]
    assert torch_repro.matrix(device=EMULATED).written == 0
    assert (planned()[EMULATED], len(planned()["cuda"])) == ([], 4)


@on_linux
def test_uneven_cells_of_the_cpu_are_no_work_for_the_emulator(emulator):
    own = load_repro(Path("repros/bug.py")).behaviour_hash
    uneven = [cell("1.6.0", hash=own, cpu_build=True), cell("1.7.0", HALF, hash=own)]
    ResultsFolder(Path("results")).add_cells("bug", header(hash=own), uneven)
    assert [torch_repro.matrix(device=EMULATED).written for _ in range(2)] == [3, 0]
    assert list(ResultsFolder(Path("results")).read().repros["bug"].cells[:2]) == uneven


@on_linux
def test_slurm_is_asked_for_no_gpu(emulator, monkeypatch):
    asked = []

    class Slurm:
        def __init__(self, _):
            self.has_gpu, self.queue = lambda: True, dict

        def submit(self, tasks, _logs, _at_once, on_gpu):
            asked.append((len(tasks), on_gpu))
            return [f"1_{number}" for number in range(len(tasks))]

    monkeypatch.setattr(cluster, "Slurm", Slurm)
    assert torch_repro.matrix(device=EMULATED, slurm=True).device == EMULATED
    assert asked == [(3, False)]


def test_doctor_offers_the_emulator(cli, releases, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    checks = {own["name"]: own for own in json.loads(cli("doctor", "--json").stdout)["checks"]}
    assert "--device emulated-cuda" in checks["GPU"]["remedy"]
