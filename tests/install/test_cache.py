import gc
import json

import pytest

from torch_repro._common.files import scan
from torch_repro._install.cache import Cache
from torch_repro._install.installer import link_into

MB = 1_000_000


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "cache", 10 * MB)


def use(cache, name, links_to=()):
    def make(folder):
        (folder / "f").write_bytes(b"x" * MB)

    with cache.use(name, make, links_to) as folder:
        return folder


def names(cache):
    return [entry.name for entry in cache.entries()]


def test_the_least_recently_used_goes_first(cache):
    for name in "abca":
        use(cache, name)
    cache.trim(int(2.5 * MB))
    assert names(cache) == ["c", "a"]


def test_what_is_in_use_stays(cache):
    use(cache, "a"), use(cache, "b")
    with cache.reserve(["a"]):
        cache.trim(0)
    assert names(cache) == ["a"]


def test_a_part_takes_its_environments_with_it(cache):
    use(cache, "wheel"), use(cache, "environment", ["wheel"])
    with cache.reserve(["environment"]):
        pass
    cache.trim(int(1.5 * MB))
    assert names(cache) == []


def test_an_entry_is_complete_or_absent(cache):
    def fail(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), cache.use("a", fail):
        pass
    assert not cache.has("a")

    (leftovers := cache.root / "entries" / "a").mkdir()  # as kill -9 leaves it
    (leftovers / "half").touch()
    assert [path.name for path in use(cache, "a").iterdir()] == ["f"]


def test_a_damaged_record_reads_as_absent(cache):
    records = cache.records("numbers", int)
    records.put("a", 1)
    assert records.get("a") == 1
    (cache.root / "records/numbers/a.json").write_bytes(b"\xff{")
    assert records.get("a") is None


def test_the_cap_holds_for_real_bytes(cli, index, script, monkeypatch, cache):
    for minor in range(3):
        index.add("torch", f"1.{minor}.0", files={"torch/big": "x" * 2 * MB})
    monkeypatch.setenv("TORCH_REPRO_CACHE_SIZE", "3MB")
    cli.json("bisect", script("pass"), code=1)
    assert 2 * MB < scan(cache.root).size < 3 * MB
    info = json.loads(cli("cache", "info", "--json").stdout)
    assert info["size_bytes"] == pytest.approx(scan(cache.root).size, rel=0.05)


def test_two_commands_at_once_install_once(cli, releases, script):
    both = [cli.start("run", script(), "--torch", "1.2") for _ in range(2)]
    assert ["The bug shows" in process.communicate()[0] for process in both] == [True, True]
    assert releases.downloads() == ["torch-1.2.0-py3-none-any.whl"]


def test_prune_removes_only_what_the_tool_made(cli, releases, script, cache):
    mine = script("mine", "cache/entries/notes.txt")
    cli.probe(script(), "--torch", "1.2")
    assert "venv-torch-1.2.0" in cli("cache", "info").stdout
    cli("cache", "prune", "--outcomes")
    assert (cache.size(), mine.read_text()) == (0, "mine")


def test_a_cache_that_cannot_be_made_is_bad_input(cli, script, monkeypatch):
    monkeypatch.setenv("TORCH_REPRO_CACHE", str(script() / "under-a-file"))
    assert "Set TORCH_REPRO_CACHE" in cli("cache", "info", code=2).stderr


@pytest.mark.parametrize("can_link", [True, False])
def test_a_file_that_two_wheels_share_changes_neither(tmp_path, monkeypatch, can_link):
    def refuse(*_):
        raise PermissionError

    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "shared").write_text(name)
    link_into(tmp_path / "first", tmp_path / "site")
    if not can_link:
        monkeypatch.setattr("os.link", refuse)
    link_into(tmp_path / "second", tmp_path / "site")
    assert (tmp_path / "first/shared").read_text() == "first"
    assert (tmp_path / "site/shared").read_text() == "second"
    assert (tmp_path / "site/shared").samefile(tmp_path / "second/shared") is can_link


def test_a_scan_leaves_no_garbage(tmp_path):
    (tmp_path / "folder").mkdir()
    gc.collect()
    assert scan(tmp_path).checksum
    assert gc.collect() == 0
