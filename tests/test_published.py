"""What is committed in results/ and the README belongs to the scripts in repros/."""

from fake_results import REPROS

from harness.api.matrix import open_scripts
from harness.core.options import Options
from harness.results.folder import ResultsFolder
from harness.results.markdown import short_table
from harness.results.table import make_table

RESULTS = ResultsFolder(REPROS.parent / "results").read()


def test_the_results_are_those_of_the_repros():
    with open_scripts(Options(arguments=(str(REPROS),))) as entries:
        wanted = {
            e.name: (e.header.script, e.header.hash, e.header.workaround_hash) for e in entries
        }
    headers = {name: file.header for name, file in RESULTS.repros.items()}
    found = {name: (h.script, h.hash, h.workaround_hash) for name, h in headers.items()}
    assert found == wanted, "run `torch-repro matrix`"


def test_the_readme_shows_the_results():
    readme = (REPROS.parent / "README.md").read_text()
    assert short_table(make_table(RESULTS)) in readme, (
        "run `torch-repro publish --readme README.md`"
    )


def test_every_repro_explains_itself():
    for row in make_table(RESULTS).rows:
        about = row.about
        assert all([about.title, about.source, about.kind, about.cause, about.workaround]), row.name
        assert about.workaround_edit or about.kind == "control", row.name
