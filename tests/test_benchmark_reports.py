"""The scorer of public reports, and the truths that it reads."""

import json
import shlex
import sys
from collections import Counter
from hashlib import sha256

import msgspec
import pytest

from benchmarks.reports import Answer, Corpus, Report, Score, load_corpus, reports, score

RELEASES = ["2.0.0", "2.1.0", "2.2.0", "2.3.0", "2.9.0", "2.10.0"]
RANGES = {
    "cannot_tell": [("2.0.0", "2.0.0")],
    "no_bug": [("2.1.0", "2.1.0"), ("2.10.0", "2.10.0")],
    "bug": [("2.2.0", "2.9.0")],
}
WINDOW = {"last_good": "2.1.0", "first_bad": "2.2.0", "last_bad": "2.9.0", "fixed_in": "2.10.0"}


def scored(answer, truth="shows", **fields):
    report = Report("https://github.com/a/b/issues/1", "dev", "error", truth, **fields)
    labels = Corpus(RELEASES, [report]).labels(report)
    return score(report, labels, msgspec.convert(answer, Answer))[0]


def window(**changes):
    return {"windows": [WINDOW | changes]}


def probe(release, verdict):
    return {"probes": [{"torch": release, "verdict": verdict}]}


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (window() | probe("2.0.0", "cannot_run"), Score.RIGHT),
        (window(fixed_in=None, raises_from="2.10.0"), Score.RIGHT),
        (window() | probe("2.99.0", "reproduced"), Score.RIGHT),
        ({"error": "It has no script."}, Score.NO_ANSWER),
        (probe("2.1.0", "passed"), Score.NO_ANSWER),
        (window(last_good=None), Score.NO_ANSWER),
        (window(fixed_in=None), Score.NO_ANSWER),
        (window(last_good=None, first_bad="2.3.0"), Score.NO_ANSWER),
        (probe("2.2.0", "passed"), Score.FALSE),
        (window() | {"inferred": {"2.3.0": "passed"}}, Score.FALSE),
        (window() | probe("2.0.0", "reproduced"), Score.FALSE),
        (window(last_good="2.2.0", first_bad="2.3.0"), Score.FALSE),
        (window(last_bad="2.3.0", fixed_in=None, raises_from="2.9.0"), Score.FALSE),
        (window(last_bad="2.10.0", fixed_in=None), Score.FALSE),
    ],
)
def test_an_answer_is_compared_with_each_release(answer, expected):
    assert scored(answer, ranges=RANGES) is expected


def test_a_debatable_release_may_lie_on_either_side():
    ranges = RANGES | {"bug": [("2.2.0", "2.3.0")], "debatable": [("2.9.0", "2.9.0")]}
    assert scored(window(), ranges=ranges) is Score.RIGHT
    assert scored(window(last_bad="2.3.0", fixed_in=None), ranges=ranges) is Score.RIGHT


def test_a_bug_that_does_not_show_has_no_window():
    ranges = {"no_bug": [("2.0.0", "2.10.0")]}
    assert scored(probe("2.2.0", "passed"), "does not show", ranges=ranges) is Score.RIGHT
    assert scored(window(), "does not show", ranges=ranges) is Score.FALSE


def test_a_report_that_cannot_run_has_no_window():
    emulated = window() | {"device": "emulated-cuda"}
    assert scored({"error": "It needs a GPU."}, "needs a GPU") is Score.CANNOT_RUN
    assert scored(window(), "cannot run here") is Score.FALSE
    assert scored(emulated, "needs a GPU") is Score.FALSE
    assert scored(emulated, "needs a GPU", host_side=True) is Score.NO_ANSWER


def test_a_measured_truth_labels_every_release_once():
    corpus = load_corpus()
    for report in corpus.reports:
        spans = [span for ranges in report.ranges.values() for span in ranges]
        places = [(corpus.releases.index(a), corpus.releases.index(b)) for a, b in spans]
        covered = sorted(place for first, last in places for place in range(first, last + 1))
        is_measured = report.truth in ("shows", "does not show")
        assert covered == (list(range(len(corpus.releases))) if is_measured else []), report.name
        assert ("bug" in report.ranges) == (report.truth == "shows"), report.name


def test_the_hash_of_its_address_sets_a_report_aside():
    found = sorted(load_corpus().reports, key=lambda r: sha256(r.address.encode()).digest())
    sizes = Counter(report.set for report in found)
    assert sizes == {"dev": 40} | dict.fromkeys(["aside", "second", "third", "fourth", "fifth"], 20)
    first_draw = [report for report in found if report.set in ("aside", "dev")]
    assert {report.set for report in first_draw[:20]} == {"aside"}
    assert len({report.address for report in found}) == len(found)


def test_each_report_runs_once_and_is_scored_again_from_its_answer(tmp_path, capsys):
    report = next(report for report in load_corpus().reports if report.truth == "shows")
    for name in (report.name, "other-project-1"):
        (tmp_path / f"{name}.md").write_text("# A report\n")
    echo = "import json, sys; print(json.dumps({'error': ' '.join(sys.argv[1:])}))"
    reports(tmp_path, tmp_path / "answers", command=shlex.join([sys.executable, "-c", echo]))
    printed = capsys.readouterr().out
    assert f"no answer. bisect {tmp_path / report.name}.md --from 2.0 --json [" in printed
    assert "other-project-1: skipped, with no truth" in printed

    passes = probe(report.ranges["bug"][0][0], "passed")
    (tmp_path / f"answers/{report.name}.json").write_text(json.dumps(passes))
    reports(tmp_path, tmp_path / "answers")
    assert "right: 0, no answer: 0, false statement: 1" in capsys.readouterr().out
