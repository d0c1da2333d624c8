"""Opening a repository, and each way in which that can fail."""

import os
import socket
from contextlib import closing

import pytest
from packaging.version import Version
from tiny_history import GitServer, TinyHistory, git

from torch_repro._common.files import scan
from torch_repro._common.progress import Progress
from torch_repro._common.threads import in_parallel
from torch_repro._history import source as source_module
from torch_repro._history.between import Between
from torch_repro._history.git import HistoryError
from torch_repro._history.releases import Release, commits_of
from torch_repro._history.source import open_repository
from torch_repro._runner.session import open_cache, open_installer
from torch_repro._script.options import Options

RELEASES = [Release("lib", Version("1.0")), Release("lib", Version("2.0"))]
CHANGES = [str(number).encode() for number in range(1, 31)]


@pytest.fixture
def history(tmp_path):
    made = TinyHistory(tmp_path / "server/lib.git")
    made.first = made.commit("Start", {"a.py": "0"})
    for text in CHANGES:
        made.last = made.commit("Change", {"a.py": text.decode()})
    made.nightly = made.commit(f"2023-06-01 nightly release ({made.last})", {}, "nightly")
    folder = made.close().folder
    git(folder, "tag", "v1.0", made.first)
    git(folder, "-c", "user.name=T", "-c", "user.email=t@a", "tag", "-m", "Two", "v2.0", made.last)
    return made


@pytest.fixture
def server(history):
    with closing(GitServer(history.folder.parent)) as serving:
        serving.url = f"http://{serving.host}/lib.git"
        yield serving


def versions(source=None, releases=RELEASES, home=None, **more):
    options = Options(source=source and str(source), **more)
    with open_repository(open_installer(options, Progress()), options, home) as repository:
        older, newer = (commit.hash for commit in commits_of(repository, releases))
        steps = Between(repository, older, newer).steps(newer, older, ["a.py"])
        return [step.after["a.py"] for step in steps]


def refusal(*arguments, **more):
    with pytest.raises(HistoryError) as caught:
        versions(*arguments, **more)
    return f"{caught.value} {caught.value.next_step}"


def test_all_versions_take_two_fetches_and_then_none(server):
    assert versions(server.url) == CHANGES
    assert sum("/info/refs" in path for path in server.requests) == 3  # one lists the tags
    server.requests.clear()
    assert versions(server.url.removesuffix(".git") + "/") == CHANGES
    assert server.requests == []


def test_commands_share_one_clone_that_the_cache_counts_and_evicts(history):
    assert in_parallel(lambda _: versions(history.url), range(3), 3) == dict.fromkeys(
        range(3), CHANGES
    )
    cache = open_cache()
    (entry,) = cache.entries()
    assert entry.size == scan(cache.folder(entry.name)).size
    cache.trim(0)
    assert not cache.folder(entry.name).exists()


def test_a_recorded_commit_comes_before_the_tag_and_a_nightly_leads_to_main(history):
    unknown = RELEASES[0]._replace(commit="f" * 40)
    nightly = Release("lib", Version("3.0.dev1"), history.nightly)
    assert versions(history.url, [unknown, nightly]) == CHANGES


@pytest.mark.parametrize("flags", [[], ["--filter=blob:none"], ["--filter=blob:none", "--bare"]])
def test_the_users_clone_is_never_written_to(history, tmp_path, monkeypatch, flags):
    folder = tmp_path / "clones/my clone"
    git(tmp_path, "clone", *flags, history.url, folder)
    before = scan(folder.parent).checksum
    monkeypatch.setenv("GIT_DIR", str(tmp_path))
    assert versions(folder) == CHANGES
    assert scan(folder.parent).checksum == before


def test_a_shallow_repository_serves_only_if_it_is_deep_enough(history, tmp_path):
    git(tmp_path, "clone", "--depth=3", history.url, "shallow")
    assert "is shallow" in refusal(tmp_path / "shallow")
    git(tmp_path / "shallow", "fetch", "--depth=1", "origin", "tag", "v1.0")
    assert "git fetch --unshallow" in refusal(tmp_path / "shallow")
    assert "is shallow" in refusal((tmp_path / "shallow").as_uri())
    recent = RELEASES[0]._replace(commit=git(history.folder, "rev-parse", "main~2"))
    assert versions(tmp_path / "shallow", [recent, RELEASES[1]]) == CHANGES[-2:]


def test_each_obstacle_is_named(history, server, tmp_path, monkeypatch):
    later = [RELEASES[0], Release("lib", Version("3.0"), "e" * 40)]
    for place in (history.folder, server.url):
        assert "commit eeeeeeeeee or a tag for lib 3.0" in refusal(place, later)
    assert "neither a folder nor a URL" in refusal("pytorch/pytorch")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    assert "not a git repository" in refusal(tmp_path)
    assert "not found" in refusal(server.url.replace("lib", "other"))
    assert "names no repository" in refusal()
    assert "GitHub is not contacted" in refusal(home="https://github.com/a/b")
    monkeypatch.setenv("UV_OFFLINE", "1")
    assert "offline" in refusal(server.url.replace("lib", "other"))
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "git is not installed" in refusal(history.url)


def test_a_server_that_never_answers_is_given_up(monkeypatch):
    monkeypatch.setenv("UV_HTTP_TIMEOUT", "1")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert "no answer for 1 s" in refusal(f"http://127.0.0.1:{silent.getsockname()[1]}/a")


def test_a_large_history_needs_consent_unless_it_was_named(history, monkeypatch):
    monkeypatch.setattr(source_module, "_UNASKED_BYTES", 1000)
    assert "larger than 1 kB" in refusal(home=history.url)
    assert versions(home=history.url, agrees_to_any_size=True) == CHANGES


def test_a_login_is_never_asked_for_shown_or_stored(server, script, tmp_path, monkeypatch):
    server.login = "me:hunter2"
    asks = script(f"#!/bin/sh\ntouch {tmp_path}/asked\n", "ask.sh")
    asks.chmod(0o755)
    settings = f"[credential]\nhelper = store --file {tmp_path}/kept\n[core]\naskPass = {asks}\n"
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(script(settings, "gitconfig")))
    monkeypatch.setenv("GIT_ASKPASS", str(asks))
    assert "could not read Username" in refusal(server.url)
    for login in ("me:hunter3", "hunter3", "me:hunter/3"):
        assert "hunter" not in refusal(server.url.replace("//", f"//{login}@"))
    assert versions(server.url.replace("//", "//me:hunter2@")) == CHANGES
    assert not (tmp_path / "asked").exists()
    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    assert not [file for file in files if b"hunter" in file.read_bytes() + os.fsencode(file)]
