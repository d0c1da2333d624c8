"""The commit, in each shape of history. The code runs in a bare Python, with nothing installed."""

import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging.version import Version
from tiny_history import BROKEN, IO, WORKS, TinyHistory, git, landed, reverting

from torch_repro._common.progress import Progress
from torch_repro._explain.commits import Culprits, find_commits
from torch_repro._explain.suspects import Function, Result, parse_sources
from torch_repro._explain.transplants import Transplants
from torch_repro._runner.session import Session
from torch_repro._script.options import Options
from torch_repro._verdict.outcome import Ending, Outcome

SAVE = Function(IO, "save")
SCALED = BROKEN.replace("1 /", "2 /")


class BareTransplants(Transplants):
    """Every file is at hand, and a trace finds nothing."""

    def try_texts(self, texts, purpose, at_least, on_good=False):
        host = self.good if on_good else self.bad
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "torch").mkdir()
            for file, text in ({f: source.text for f, source in host.items()} | texts).items():
                Path(folder, file).write_text(text)
            command = [sys.executable, "-S", "-c", "import torch.io; torch.io.save()"]
            error = subprocess.run(command, cwd=folder, capture_output=True, text=True).stderr
        if not error:
            return Result.CURES
        return Result.STILL_FAILS if "ZeroDivisionError" in error else Result.BREAKS

    def try_beside_others(self, texts, purpose):
        return self.try_texts(texts, purpose, 1)

    def trace(self, texts, purpose, on_good):
        return self.try_texts(texts, purpose, 1, on_good), Outcome(Ending.EXITED)

    def keeps_to_the_path(self, texts, on_good, cure):
        return True


@pytest.fixture
def history(tmp_path):
    with closing(TinyHistory(tmp_path / "project.git")) as made:
        yield made


@pytest.fixture
def search(history):
    def sources(commit):
        paths = git(history.close().folder, "ls-tree", "-r", "--name-only", commit).split()
        texts = {path: git(history.folder, "show", f"{commit}:{path}") + "\n" for path in paths}
        return parse_sources({path: text.encode() for path, text in texts.items()})

    def run(older, newer, curing=SAVE, others=(), is_fix=False):
        commits = {Version("2.0.0"): older, Version("2.1.0"): newer}
        good, bad = sorted(commits, reverse=is_fix)
        code = SimpleNamespace(good=sources(commits[good]), bad=sources(commits[bad]), moved={})
        runs = {release: SimpleNamespace(setup={"commit": c}) for release, c in commits.items()}
        with Session(Options(source=history.url, device="cpu"), Progress(), ["cpu"]) as session:
            boundary = SimpleNamespace(
                good=SimpleNamespace(session=session, package="torch", release=good),
                bad=SimpleNamespace(session=session, package="torch", release=bad),
                history=SimpleNamespace(outcomes=runs),
            )
            transplants = BareTransplants(boundary, code)
            return find_commits(boundary, transplants, Culprits([curing], others))

    return run


def named(commits):
    return [(commit.hash, commit.pull_request, commit.proven) for commit in commits.found]


def test_a_fix_that_was_picked_names_both_pull_requests(history, search):
    base = history.commit("Start", {IO: BROKEN})
    fix = history.commit(landed("Mend", 20), {IO: WORKS})
    message = f"Mend (#21)\n\n(cherry picked from commit {fix})"
    pick = history.commit(message, {IO: WORKS}, "release/2.0", start=base)
    patch = history.commit("Tidy (#22)", {IO: WORKS.replace("1 /", "2 /")}, "release/2.0")
    next_minor = history.commit("Bump", {"version.txt": "2.1"}, "release/2.1", start=base)

    fixed = search(base, patch, is_fix=True)
    assert named(fixed) == [(pick, 21, True)]
    assert fixed.sentence == f"The commit is {pick[:10]} (#21, picked from #20)."
    too_late = search(patch, next_minor)
    assert named(too_late) == [(pick, 21, True)]
    assert too_late.sentence.endswith("which 2.0.0 has and 2.1.0 lacks.")


def test_a_commit_that_only_the_older_branch_reverted(history, search):
    history.commit("Start", {IO: WORKS})
    culprit = history.commit(landed("Shrink", 30), {IO: BROKEN})
    message = reverting("Shrink (#30)", culprit).replace('"\n', '" (#31)\n')
    revert = history.commit(message, {IO: WORKS}, "release/2.0", start=culprit)
    new = history.commit(landed("Scale", 32), {IO: SCALED})
    assert named(search(revert, new)) == [(culprit, 30, True), (revert, 31, True)]


def test_a_pick_is_not_blamed_if_main_had_the_fix_and_lost_it(history, search):
    base = history.commit("Start", {IO: BROKEN})
    old = history.commit("Mend (#41)", {IO: WORKS}, "release/2.0", start=base)
    history.commit("Mend (#40)", {IO: WORKS})
    first = history.commit("Use C++ (#42)", {IO: "def save():\n    import torch._C\n"})
    second = history.commit("Use Python (#43)", {IO: SCALED})
    assert named(search(old, second)) == [(first, 42, False), (second, 43, False), (old, 41, False)]


def test_a_constant_is_searched_like_a_function(history, search):
    text = "SIZE = {}\ndef save(): return 1 / SIZE\n"
    old = history.commit("Start", {IO: text.format(0)})
    fix = history.commit("Mend (#45)", {IO: text.format(1)})
    new = history.commit("Tune (#46)", {IO: text.format(2)})
    assert named(search(old, new, Function(IO, "SIZE"), is_fix=True)) == [(fix, 45, True)]


@pytest.mark.parametrize("file", [IO, "torch/sizes.py"])
def test_the_commit_that_began_to_call_a_helper_is_not_blamed(history, search, file):
    caller = "def save():\n    from torch.sizes import pick\n    return 1 / pick()\n"
    if file == IO:
        caller = "def save():\n    return 1 / pick()\n"

    def with_size(size):
        files = {IO: caller}
        return files | {file: files.get(file, "") + f"def pick():\n    return {size}\n"}

    old = history.commit("Start", {IO: WORKS})
    history.commit("Extract a helper (#50)", with_size(1))
    culprit = history.commit("Shrink (#51)", with_size(0))
    assert named(search(old, culprit, others=[Function(file, "pick")])) == [(culprit, 51, True)]


def test_versions_that_do_not_fit_leave_suspects(history, search):
    old = history.commit("Start", {IO: WORKS})
    history.commit("Scale (#60)", {IO: WORKS.replace("1 /", "2 /")})
    first = history.commit("Use C++ (#61)", {IO: "def save():\n    import torch._C\n"})
    second = history.commit("Use Python (#62)", {IO: BROKEN})
    commits = search(old, second)
    assert named(commits) == [(first, 61, False), (second, 62, False)]
    assert not commits.sentence
    assert commits.note.startswith("No commit is proven")


def calling(size, helper="pick()"):
    caller = f"def save():\n    from torch import sizes\n    return 1 / sizes.{helper}\n"
    return {IO: caller} | sizes(size)


def sizes(size):
    return {"torch/sizes.py": f"SIZE = {size}\ndef pick():\n    return {size}\n"}


@pytest.mark.parametrize("helper", ["pick()", "SIZE"])
def test_a_helper_that_changed_back_is_blamed_and_not_its_caller(history, search, helper):
    old = history.commit("Start", {IO: WORKS} | sizes(0))
    history.commit("Use a helper (#52)", calling(1, helper))
    culprit = history.commit("Shrink (#53)", sizes(0))
    assert named(search(old, culprit)) == [(culprit, 53, True)]


def test_an_override_that_came_and_went_is_seen(history, search):
    classes = "class Base:\n    def pick(self): return 0\nclass Size(Base):\n    kind = 1\n"
    caller = "def save():\n    return 1 / Size().pick()\n"
    old = history.commit("Start", {IO: WORKS + classes})
    history.commit("Use it (#54)", {IO: caller + classes + "    def pick(self): return 1\n"})
    culprit = history.commit("Inherit (#55)", {IO: caller + classes})
    assert named(search(old, culprit)) == [(culprit, 55, True)]


def test_a_name_that_came_to_mean_another_helper_is_seen(history, search):
    helpers = {"torch/picks.py": "def one():\n    return 1\ndef zero():\n    return 0\n"}
    one, zero = ({"torch/sizes.py": f"from .picks import {n} as pick\n"} for n in ("one", "zero"))
    old = history.commit("Start", {IO: WORKS} | helpers | one)
    history.commit("Use a helper (#58)", calling(1) | one)
    culprit = history.commit("Shrink (#59)", zero)
    assert named(search(old, culprit)) == [(culprit, 59, True)]


def test_a_commit_whose_helper_does_not_fit_is_only_a_suspect(history, search):
    old = history.commit("Start", {IO: WORKS} | sizes(0))
    caller = history.commit("Use C++ (#56)", calling(0) | sizes("size_from_cpp"))
    commits = search(old, history.commit("Use Python (#57)", sizes(0)))
    assert named(commits) == [(caller, 56, False)]
    assert commits.note.endswith("the rest of its code gives no verdict on either release.")


def test_a_later_version_without_a_verdict_is_owned_up_to(history, search):
    old = history.commit("Start", {IO: WORKS})
    first = history.commit("Shrink (#63)", {IO: BROKEN})
    history.commit("Use C++ (#64)", {IO: "def save():\n    import torch._C\n"})
    commits = search(old, history.commit("Use Python (#65)", {IO: SCALED}))
    assert named(commits) == [(first, 63, True)]
    assert commits.sentence.startswith(f"The verdict turns at {first[:10]} (#63), but may turn")


def test_a_change_that_was_undone_and_redone_in_a_busy_file(history, search):
    old = history.commit("Start", {IO: WORKS})
    for number in range(100):
        text = WORKS if number in (0, 70) else BROKEN
        last = history.commit(f"Change (#{number})", {IO: f"{text}def other():\n    {number}\n"})
    assert [number for _, number, _ in named(search(old, last))] == [71]


def test_a_change_that_was_undone_and_redone_at_the_end_of_a_file(history, search):
    old = history.commit("Start", {IO: WORKS})
    for number, more in enumerate([" / 0", "", " / 0"]):
        last = history.commit(f"Change (#{number})", {IO: f"{WORKS.strip()}{more}\n#{number}"})
    assert [number for _, number, _ in named(search(old, last))] == [2]


@pytest.mark.parametrize("branch", ["main", "topic"])
def test_main_was_merged_into_a_branch_that_then_became_main(history, search, branch):
    base = history.commit("Start", {IO: BROKEN})
    history.commit("Note", {"notes.txt": ""}, "topic", start=base)
    old = history.commit("Mend", {IO: WORKS})
    history.commit("Scale", {IO: WORKS.replace("1 /", "3 /")})
    culprit = history.commit("Shrink", {IO: SCALED}, branch)
    main = culprit if branch == "main" else history.commit("Note", {"more.txt": ""})
    new = history.commit("Merge branch 'main'", {IO: SCALED}, "topic", merge=main)
    # The branch began with the bug, so there it is the merge that brings it back.
    assert named(search(old, new)) == [(culprit if branch == "main" else new, None, True)]
