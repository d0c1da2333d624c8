"""Go on from the functions that `explain` found to the commit that changed them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from torch_repro._answer.wording import REPOSITORIES
from torch_repro._boundary.boundary import Boundary
from torch_repro._common.errors import ReproError, explaining_disk_errors
from torch_repro._common.text import join_names
from torch_repro._explain.commit_answer import SuspectCommit
from torch_repro._explain.commit_files import CommitFiles
from torch_repro._explain.commit_native import rank_commits
from torch_repro._explain.commit_own_code import OwnCode, Proof
from torch_repro._explain.commit_search import Candidate, find_turn, is_proven
from torch_repro._explain.commit_versions import Versions
from torch_repro._explain.package import installed
from torch_repro._explain.suspects import Function
from torch_repro._explain.transplants import Transplants
from torch_repro._history.between import Between
from torch_repro._history.git import HistoryError
from torch_repro._history.releases import Release, commits_of
from torch_repro._history.source import GITHUB, open_repository, repository_among
from torch_repro._runner.runner import Runner


@dataclass(frozen=True)
class Culprits:
    """The code that the runs led to. Each list has the likeliest first."""

    curing: Sequence[Function]
    others: Sequence[Function]  # the rest of those that ran and differ
    native: Sequence[Function] = ()


@dataclass(frozen=True)
class Commits:
    found: list[SuspectCommit] = field(default_factory=list)
    repository: str | None = None  # its pages on GitHub
    sentence: str = ""  # for the summary, if a commit is proven
    note: str = ""  # why none is proven
    obstacle: str = ""  # why the history was not read; it may name the user's folders and hosts
    interrupted: bool = False


def find_commits(boundary: Boundary, transplants: Transplants, code: Culprits) -> Commits:
    """Catch errors and Ctrl-C, since the rest of the answer stands without a commit."""
    if not code.curing and not (code.native and boundary.bad.package == "torch"):
        return Commits()
    try:
        with explaining_disk_errors():
            return _find(boundary, transplants, code)
    except ReproError as error:
        return Commits(obstacle=f"No commit is named: {error} {error.next_step}".strip())
    except KeyboardInterrupt:
        return Commits(note="The search for the commit was interrupted.", interrupted=True)


def _find(boundary: Boundary, transplants: Transplants, code: Culprits) -> Commits:
    session, package = boundary.bad.session, boundary.bad.package
    if package == "torch" and code.curing:
        package = code.curing[0].file.partition("/")[0]  # it may be torchvision
    older, newer = sorted([boundary.good, boundary.bad], key=lambda runner: runner.release)
    if package in REPOSITORIES:
        home: str | None = GITHUB + REPOSITORIES[package]
    else:
        home = repository_among([*installed(newer).links, *installed(older).links])
    releases = [_release(boundary, runner, package) for runner in (older, newer)]
    with (
        session.progress.task(f"{older.release} → {newer.release}", "looking for the commit"),
        open_repository(session.installer, session.options, home) as repository,
    ):
        ends = commits_of(repository, releases)
        between = Between(repository, ends[0].hash, ends[1].hash)
        if code.curing:
            candidates = _turning(between, transplants, code, is_fix=newer == boundary.good)
        else:
            candidates = _touching(between, code.native, boundary.failure.headline)
        found = [_describe(c, between, newer if c.in_newer else older) for c in candidates]
    page = home if home and home.startswith(GITHUB) else None
    if is_proven(candidates):
        unseen = max(candidate.unseen_later for candidate in candidates)
        return Commits(found, page, sentence=_about_proven(found, unseen, older, newer))
    return Commits(found, page, note=_about_unproven(candidates, code, boundary))


def _release(boundary: Boundary, runner: Runner, package: str) -> Release:
    if package != runner.package:
        wheels = runner.session.installer.resolver.resolve(runner.spec).files
        return Release(package, next(w.release for w in wheels if w.project == package))
    setup = boundary.history.outcomes[runner.release].setup
    return Release(package, runner.release, setup.get("commit") if package == "torch" else None)


def _turning(
    between: Between, transplants: Transplants, code: Culprits, is_fix: bool
) -> list[Candidate]:
    versions_with = partial(Versions, between, transplants, code.curing)
    if not versions_with().paths:
        cause = f"{between.repository.name} has no {code.curing[0].file} at either release."
        raise HistoryError(cause, "The build may generate it, or --source may be another project.")
    commits = (between.older, between.newer) if is_fix else (between.newer, between.older)
    files = {*transplants.bad, *transplants.good}
    hosts = [
        OwnCode(CommitFiles(between, commit, files), transplants, code.curing, code.others, on_good)
        for commit, on_good in zip(commits, (False, True), strict=True)
    ]
    return find_turn(between, versions_with, hosts, code.others, is_fix)


def _touching(between: Between, native: Sequence[Function], error: str) -> list[Candidate]:
    ranked = (rank_commits(between, file, name, error) for file, name in native)
    return list(dict.fromkeys(candidate for each in ranked for candidate in each))


def _describe(candidate: Candidate, between: Between, runner: Runner) -> SuspectCommit:
    commit = candidate.commit
    own, original = commit.pull_request or candidate.merged_by, commit.original_pull_request
    if commit.picked_from and not original:
        with suppress(ReproError):  # it lies outside both releases, so it may take a fetch
            (picked,) = between.repository.find([commit.picked_from])
            original = picked.pull_request if picked else None
    return SuspectCommit(
        hash=commit.hash,
        title=commit.title,
        pull_request=own,
        proven=candidate.proof is Proof.HOLDS,
        original_pull_request=original if original != own else None,
        release=str(runner.release),
    )


def _about_proven(found: Sequence[SuspectCommit], unseen: int, older: Runner, newer: Runner) -> str:
    first, *reverts = found
    which = ""
    if reverts:
        which = f", which only the branch of {older.release} reverted"
    elif first.release == str(older.release):
        which = f", which {older.release} has and {newer.release} lacks"
    if unseen:
        return (
            f"The verdict turns at {first}{which}, but may turn again later: "
            f"{unseen} of the later versions gave no verdict or did not run."
        )
    return f"The commit is {first}{which}."


def _about_unproven(found: Sequence[Candidate], code: Culprits, boundary: Boundary) -> str:
    names = join_names([function.name for function in code.curing or code.native])
    if not code.curing:
        return "" if found else f"No commit between the releases was seen to change {names}."
    turn = (
        f"No commit is proven. With its version of {names} the verdict turns at the first suspect"
    )
    if found and found[0].proof is Proof.FAILS:
        return f"{turn}, but with the rest of its code it does not."
    if found and found[0].proof is Proof.UNCLEAR:
        return f"{turn}, but the rest of its code gives no verdict on either release."
    if found:
        return (
            f"No commit is proven, since some versions of {names} give no clear verdict on "
            f"{boundary.bad.release}. The suspects changed it where the verdict may have turned."
        )
    return (
        f"No commit is named: no version of {names} between the releases turns the verdict. "
        "The releases may not have been built from the commits that they name."
    )
