"""Published results guide a bisect, and replace its runs only if their folder is named."""

import shutil
from pathlib import Path

import pytest
from conftest import RELEASES, WINDOW, ends

import torch_repro

pytestmark = pytest.mark.slow


@pytest.fixture
def published(cli, releases, script, tmp_path, monkeypatch):
    """A script with a cell for every release, and an empty cache."""
    cli("matrix", script(), "--device", "cpu")
    monkeypatch.setenv("TORCH_REPRO_CACHE", str(tmp_path / "another cache"))
    return script()


def ran_here(answer):
    return [probe["torch"] for probe in answer["probes"] if probe["source"] != "results"]


def test_both_sides_of_each_boundary_run_here(cli, published):
    answer = cli.json("bisect", published)
    assert ends(answer) == [WINDOW]
    assert ran_here(answer) == list(WINDOW.values())
    assert "only steered the search" in answer["notes"][-1]


def test_cells_stand_for_runs_when_their_folder_is_named(cli, published):
    answer = cli.json("bisect", published, "--results", "results")
    assert ends(answer) == [WINDOW]
    assert (ran_here(answer), answer["downloaded_bytes"]) == ([], 0)
    assert "They stand for runs" in answer["notes"][-1]


def test_cells_do_not_stand_for_another_python(cli, published):
    flags = ["--results", "results", "--releases", "1.2.0", "--python-version", "3.99"]
    (probe,) = cli.json("bisect", published, *flags, code=3)["probes"]
    assert (probe["verdict"], probe["source"]) == ("cannot_run", "run")


def test_cells_stand_for_releases_that_cannot_be_fetched(cli, published, releases):
    cli("bisect", published, "--dry-run")  # the listing is now known
    releases.stop()
    answer = cli.json("bisect", published)
    assert ends(answer) == [WINDOW]
    assert ran_here(answer) == []
    assert "since they could not be fetched" in answer["notes"][-1]


def test_no_cell_is_used_once_a_run_contradicts_one(cli, published, releases):
    releases.uploads.clear()
    for month, version in enumerate(RELEASES, 1):
        body = "raise RuntimeError('op is broken')" if version == "1.2.0" else "pass"
        releases.add("torch", version, f"2020-{month:02}-01", code=f"def op(): {body}")
    answer = cli.json("bisect", published)
    assert (answer["windows"][0]["last_bad"], answer["windows"][0]["fixed_in"]) == (
        "1.2.0",
        "1.3.0",
    )
    assert ran_here(answer) == [probe["torch"] for probe in answer["probes"]]
    assert "1.3.0 differs here from its published result" in answer["notes"][-2]


def test_a_file_that_happens_to_be_named_results_is_ignored(cli, published):
    shutil.rmtree("results")
    Path("results").write_text("loss 0.3\n")
    assert ends(cli.json("bisect", published)) == [WINDOW]


def test_cells_stand_only_for_the_same_code_and_options(
    cli, releases, script, tmp_path, monkeypatch
):
    def search(path, **options):
        options |= {"oldest": "1.3", "newest": "1.3", "results": tmp_path / "results"}
        return torch_repro.bisect(path, seen_on="1.3.0", device="cpu", backend="venv", **options)

    cli("matrix", script(), "--from", "1.3", "--to", "1.3", "--device", "cpu")
    monkeypatch.setenv("TORCH_REPRO_CACHE", str(tmp_path / "another cache"))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    releases.requests.clear()

    found = search(script(name="copy.py"))
    assert found.windows == [
        torch_repro.Window(last_good=None, first_bad="1.3.0", last_bad="1.3.0", fixed_in="1.3.1")
    ]
    assert {probe.source for probe in found.probes} == {"results"}
    assert "2 outcomes are published results" in found.notes[-1]
    assert not releases.downloads()

    for path, options in [
        (script("import torch\ntorch.op()  # edited\n", "edited.py"), {}),
        (script(), {"refresh": True}),
        (script(), {"index_url": releases.url}),
    ]:
        assert "results" not in {probe.source for probe in search(path, **options).probes}
