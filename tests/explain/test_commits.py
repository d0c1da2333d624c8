"""`explain` names the commit, on tiny wheels that are built from a real repository."""

import signal
import socket
from contextlib import closing

import pytest
from tiny_history import BROKEN, IO, WORKS, GitServer, TinyHistory, git, landed, reverting

import torch_repro

SAVE = "import torch.io\ntorch.io.save()\n"


@pytest.fixture
def history(tmp_path):
    with closing(TinyHistory(tmp_path / "server/project.git")) as made:
        yield made


@pytest.fixture
def publish(index, history):
    """Build wheels of torch from commits. As real ones do, each records its commit."""

    def build(releases, root=""):
        for version, commit in releases.items():
            paths = git(history.close().folder, "ls-tree", "-r", "--name-only", commit).split()
            files = {
                path.removeprefix(root): git(history.folder, "show", f"{commit}:{path}") + "\n"
                for path in paths
                if path.removeprefix(root).startswith("torch/")
            }
            about = f"__version__ = {version!r}\ncuda = None\ngit_version = {commit!r}\n"
            files["torch/version.py"] = about + f"built_{version[:3].replace('.', '_')} = 1\n"
            index.add("torch", version, code="from . import version", files=files)

    return build


@pytest.fixture
def explain(history, script):
    def run(good="2.0.0", bad="2.1.0", source=None):
        source = source or history.url
        return torch_repro.explain(script(SAVE), good, bad, source=source, device="cpu")

    return run


def with_a_helper(size):
    return f"def save():\n    return 1 / pick()\ndef pick():\n    return {size}\n"


def named(answer):
    return [(commit.hash, commit.pull_request, commit.proven) for commit in answer.commits]


def assert_a_stopped_search_leaves_the_rest(cli, words, source):
    assert "add --source" in cli.json(*words, "--source=none")["no_history_because"]
    answer = cli.json(*words, "--source", source, "--max-download=1kB", code=3)
    assert (answer["proven"], answer["commits"]) == (True, [])
    assert "Raise --max-download" in answer["notes"][-1]

    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/a"
        process = cli.start(*words, "--device=cpu", "--source", url)
        with silent.accept()[0]:
            process.send_signal(signal.SIGINT)
            printed, _ = process.communicate()
    assert process.returncode == 130
    assert printed.startswith("The cause is the change to save")
    assert "The search for the commit was interrupted." in printed


def test_a_regression_that_was_reverted_and_relanded(history, publish, cli, script, tmp_path):
    base = history.commit("Start", {IO: WORKS, "third_party/large": "x" * 10_000})
    noted = WORKS.replace("    return", "    print()\n    return")
    old = history.commit("[release only] Print (#9)", {IO: noted}, "release/2.0", start=base)
    first = history.commit(landed("Shrink", 10), {IO: BROKEN})
    history.commit(reverting("Shrink (#10)", first), {IO: WORKS})
    title = "Reland <b>shrink</b> | [for](x) @all `bisect`"
    culprit = history.commit(landed(title, 11), {IO: BROKEN})
    history.commit(landed("Annotate", 12), {IO: BROKEN.replace("():", "() -> float:")})
    cut = history.commit(landed("Scale", 13), {IO: BROKEN.replace("1 /", "2 /")})
    new = history.commit("Bump", {"version.txt": "2.1"}, "release/2.1", start=cut)
    history.commit(landed("Mend", 14), {IO: WORKS})
    publish({"2.0.0": old, "2.1.0": new})

    words = ["explain", script(SAVE), "--good=2.0.0", "--bad=2.1.0"]
    assert_a_stopped_search_leaves_the_rest(cli, words, history.url)
    words += ["--source", history.url]
    answer = cli.json(*words)
    fields = {"hash": culprit, "title": f"{title} (#11)", "pull_request": 11, "proven": True}
    assert answer["commits"] == [fields | {"original_pull_request": None, "release": "2.1.0"}]
    assert answer["summary"].endswith(f"2.1.0 passes. The commit is {culprit[:10]} (#11).")

    clones = (tmp_path / "cache").glob("*/entries/history-*")
    held = "".join(git(c, "cat-file", "--batch-all-objects", "--batch-check") for c in clones)
    assert culprit in held
    assert "blob 10000" not in held
    history.folder.rename(tmp_path / "gone")  # the second answer needs no server
    comment = cli(*words, "--markdown", "--device=cpu").stdout
    assert r"Reland \<b\>shrink\</b\> \| \[for\](x) \@all \`bisect\` (\#11) |" in comment
    assert r"[pull request \#11](https://github.com/pytorch/pytorch/pull/11)" in comment


@pytest.mark.slow
def test_a_function_is_followed_through_files_and_into_a_merge(history, publish, explain):
    old = history.commit("Start", {IO: WORKS})
    history.commit("Move to src", {IO: None, f"src/{IO}": WORKS})
    shim = "from torch.disk import save\n"
    moved = history.commit("Split", {f"src/{IO}": shim, "src/torch/disk.py": WORKS})
    culprit = history.commit("Shrink", {"src/torch/disk.py": BROKEN}, "topic", start=moved)
    scaled = {"src/torch/disk.py": BROKEN.replace("1 /", "2 /")}
    topic = history.commit("Scale", scaled, "topic")
    history.commit("Merge pull request #40 from a/topic", scaled, merge=topic)
    renamed = {"src/torch/disk.py": None, "src/torch/_disk.py": scaled["src/torch/disk.py"]}
    new = history.commit("Hide", renamed | {f"src/{IO}": shim.replace("disk", "_disk")})
    publish({"2.0.0": old, "2.1.0": new}, root="src/")
    assert named(explain(source=history.folder)) == [(culprit, 40, True)]


@pytest.mark.slow
def test_code_that_neither_release_runs_is_taken_from_the_commit(history, publish, explain):
    """Only a trace of the commit shows that it reads a variable, which a function set on import."""

    def sizes(size):
        return {"torch/sizes.py": f"def pick():\n    return {size}\nSIZE = pick()\n"}

    old = history.commit("Start", {IO: WORKS} | sizes("0 * 1"))
    caller = "def save():\n    from torch import sizes\n    return 1 / sizes.SIZE\n"
    history.commit("Use a variable (#60)", {IO: caller} | sizes(1))
    culprit = history.commit("Shrink (#61)", sizes(0))
    new = history.commit("Inline (#62)", {IO: BROKEN})
    publish({"2.0.0": old, "2.1.0": new})
    assert named(explain()) == [(culprit, 61, True)]


@pytest.mark.slow
def test_a_commit_that_needs_the_good_releases_build_is_proven_there(history, publish, explain):
    caller = "from torch import version\ndef save():\n    return {} / pick()\n"
    old = history.commit("Start", {IO: caller.format(1) + "def pick():\n    return 0\n"})
    caller = caller.format("version.built_2_1")
    history.commit("Use the new build (#65)", {IO: caller + "def pick():\n    return 0\n"})
    fix = history.commit("Mend (#66)", {IO: caller + "def pick():\n    return 1\n"})
    publish({"2.0.0": old, "2.1.0": fix})
    assert named(explain("2.1.0", "2.0.0")) == [(fix, 66, True)]


@pytest.mark.slow
def test_a_version_that_only_avoids_the_failing_path_proves_nothing(history, publish, explain):
    """The cure leaves both releases' paths too, on the other build, and that excuses no more."""
    caller = "from torch import version\ndef one():\n    if 'built_2_0' in vars(version):\n"
    caller += "        print('old')\n    return 1\n"
    caller += "def save():\n    try: result = build()\n    except NameError: result = 1\n"
    caller += "    assert result\ndef build():\n    return "
    old = history.commit("Start", {IO: caller + "0"})
    avoids = history.commit("Use a builtin (#70)", {IO: caller + "not_in_this_build"})
    fix = history.commit("Mend (#71)", {IO: caller + "one()"})
    publish({"2.0.0": old, "2.1.0": fix})
    answer = explain("2.1.0", "2.0.0")
    assert named(answer) == [(fix, 71, False), (avoids, 70, False)]
    assert answer.proven
    assert "commit" not in answer.summary
    assert answer.notes[-1].startswith("No commit is proven")


def test_the_comment_of_a_bisect_has_the_whole_chain(history, publish, cli, script):
    old = history.commit("Start", {IO: BROKEN})
    fix = history.commit(landed("Mend", 80), {IO: WORKS})
    publish({"2.0.0": old, "2.1.0": fix})
    words = ["bisect", script(SAVE + "unused = 1\n"), "--explain", "--markdown", "--device=cpu"]
    comment = cli(*words, "--reduce", "--source", history.folder).stdout
    parts = ["in 2.1.0", "```python", "The fix is in save", fix[:10], "upgrade to torch 2.1.0."]
    places = [comment.index(part) for part in parts]
    assert places == sorted(places)
    assert str(history.folder) not in comment

    without = cli(*words)
    assert "--source https://github.com/pytorch/pytorch" in without.stderr
    assert "--source" not in without.stdout
    assert "needs --explain" in cli("bisect", script(), "--source=.", code=2).stderr


@pytest.mark.slow
def test_another_packages_repository_comes_from_its_metadata(history, index, cli, script):
    history.commit("Start", {"lib/io.py": WORKS}, tag="speedy-v1.0")
    history.commit("Extract a helper (#89)", {"lib/io.py": with_a_helper(1)})
    culprit = history.commit("Shrink (#90)", {"lib/io.py": with_a_helper(0)}, tag="speedy-v1.1")
    history.commit("Release another package", {"lib/io.py": WORKS}, tag="other-v1.1")
    index.add("torch", "2.0.0")
    header = '# /// script\n# dependencies = ["speedy"]\n# ///\n'
    path = script(header + SAVE.replace("torch", "speedy"))
    with closing(GitServer(history.close().folder.parent)) as server:
        link = f"Project-URL: Source Code, http://{server.host}/project.git"
        for version, text in (("1.0", WORKS), ("1.1", with_a_helper(0))):
            index.add("speedy", version, files={"speedy/io.py": text}, headers=[link])
        answer = cli.json("bisect", path, "--package=speedy", "--explain")["explanation"]
    (commit,) = answer["commits"]
    assert (commit["hash"], commit["pull_request"], commit["proven"]) == (culprit, 90, True)


@pytest.mark.slow
def test_a_cure_in_torchvision_is_looked_up_by_its_own_versions(history, index, script):
    for number, text in ((1, WORKS), (2, BROKEN)):
        files, needs = {"torchvision/io.py": text}, [f"torch==2.{number}.0"]
        last = history.commit(f"Change (#{number})", files, tag=f"v0.{number}.0")
        index.add("torch", f"2.{number}.0")
        index.add("torchvision", f"0.{number}.0", files=files, requires=needs)
    path, source = script(SAVE.replace("torch", "torchvision")), history.close().folder
    answer = torch_repro.explain(path, "2.1.0", "2.2.0", source=source, device="cpu")
    assert named(answer) == [(last, 2, True)]
    assert answer.repository == "https://github.com/pytorch/vision"
