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
from torch_repro._explain.transplants import Transplants, can_transplant, transplanted
from torch_repro._runner.session import Session
from torch_repro._script.options import Options

SAVE = Function(IO, "save")
SCALED = BROKEN.replace("1 /", "2 /")


class BareTransplants(Transplants):
    def try_version(self, functions, donor, label, at_least=1):
        if not all(can_transplant(function, donor, self.bad) for function in functions):
            return Result.NOT_TRIED
        texts = {file: source.text for file, source in self.bad.items()}
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "torch").mkdir()
            for file, text in (texts | transplanted(functions, donor, self.bad)).items():
                Path(folder, file).write_text(text)
            command = [sys.executable, "-S", "-c", "import torch.io; torch.io.save()"]
            error = subprocess.run(command, cwd=folder, capture_output=True, text=True).stderr
        if not error:
            return Result.CURES
        return Result.STILL_FAILS if "ZeroDivisionError" in error else Result.BREAKS

    def keeps_to_the_path(self, texts):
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
