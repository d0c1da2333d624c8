"""What `publish` writes for search engines, feed readers and the README."""

import os
import resource
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest
from fake_results import cell, header, script_with

from torch_repro._results.folder import ResultsFolder

SITE, REPOSITORY = "https://example.test/table", "https://example.test/owner/a&b"
TITLE, ERROR = '<b>"Odd"</b> & ]]>', 'ValueError: "x" < y\x07 & z\nA second line.'
MARKERS = "<!-- table: written by torch-repro publish -->\n{}<!-- end of table -->\n"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.append({"tag": tag, **dict(attrs)})

    def handle_data(self, data):
        self.text += data


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    monkeypatch.delenv("GITHUB_REPOSITORY", raising=False)
    folder = ResultsFolder(tmp_path / "results")
    cells = [cell("1.0.0"), cell("1.1.0", ERROR)]
    folder.add_cells("odd #1", header(script_with(title=TITLE)), cells)
    folder.add_cells("moved", header(script_with(kind="change")), cells)
    return folder


def entries():
    feed = ElementTree.parse("site/feed.xml")
    return {entry.findtext("{*}title"): entry for entry in feed.findall("{*}entry")}


def test_every_page_is_described_linked_and_in_the_sitemap(cli):
    cli("publish", "--out=site", f"--site-url={SITE}/", f"--repository={REPOSITORY}")
    pages = {path.name: Page(path) for path in Path("site").rglob("*.html")}
    canonical = set()
    for page in pages.values():
        assert {"tag": "a", "href": REPOSITORY} in page.tags
        assert [tag["content"] for tag in page.tags if tag.get("name") == "description"] > [""]
        canonical |= {tag["href"] for tag in page.tags if tag.get("rel") == "canonical"}
    listed = {place.text for place in ElementTree.parse("site/sitemap.xml").findall(".//{*}loc")}
    assert (listed, len(listed)) == (canonical, len(pages))
    assert f"{SITE}/repros/odd%20%231.html" in listed

    own = pages["odd #1.html"]
    tags = {tag.get("name") or tag.get("property"): tag.get("content") for tag in own.tags}
    assert tags["description"].endswith(ERROR.partition("\n")[0])
    assert tags["og:title"].startswith(TITLE)
    assert ERROR in own.text


def test_no_address_is_invented(cli):
    cli("publish", "--out=site", f"--site-url={SITE}")
    said = cli("publish", "--out=site").stderr
    assert ("--site-url" in said, "--repository" in said) == (True, True)
    assert not Path("site/sitemap.xml").exists()
    assert not [tag for tag in Page(Path("site/index.html")).tags if "//e" in tag.get("href", "")]
    links = {entry.find("{*}link").get("href") for entry in entries().values()}
    assert links == {"repros/moved.html", "repros/odd%20%231.html"}


@pytest.mark.parametrize("flag", ["--site-url", "--repository"])
@pytest.mark.parametrize("url", ["example.test", "javascript:go()", "https://a:key@example.test"])
def test_a_wrong_address_is_refused_and_not_shown(cli, flag, url):
    said = cli("publish", "--out=site", flag, url, code=2).stderr
    assert f"{flag} is not a plain web address" in said
    assert url not in said
    assert not Path("site").exists()


def test_a_new_fix_leads_the_feed_and_older_entries_keep_their_ids(cli, folder):
    cli("publish", "--out=site")
    before = {title: entry.findtext("{*}id") for title, entry in entries().items()}
    assert set(before) == {"Changed in 1.1.0 on CPU: moved", f"Fails from 1.1.0 on CPU: {TITLE}"}

    fix = cell("1.2.0", day="2026-03-04")
    folder.add_cells("odd #1", header(script_with(title=TITLE)), [fix])
    cli("publish", "--out=site", f"--site-url={SITE}")
    (title, newest), *older = entries().items()
    assert title == f"Fixed in 1.2.0 on CPU: {TITLE}"
    assert newest.findtext("{*}updated") == "2026-03-04T00:00:00Z"
    assert {title: entry.findtext("{*}id") for title, entry in older} == before


def test_a_readme_may_choose_its_rows(cli, script):
    readme = script(MARKERS.format("<!-- rows: moved -->\n"), "README.md")
    for _ in range(2):
        cli("publish", "--out=site", "--readme", readme)
        assert "[moved]" in readme.read_text()
        assert "Odd" not in readme.read_text()
        assert readme.read_text().count("1 of [the 2 repros]") == 1
    script(MARKERS.format("<!-- rows: gone -->\n"), "README.md")
    assert "the row gone" in cli("publish", "--out=site", "--readme", readme, code=2).stderr


def test_a_readme_keeps_its_line_ends_its_mark_and_its_mode(cli):
    readme = Path("README.md")
    readme.write_text(f"Café\n{MARKERS.format('')}End\n", "utf-8-sig", newline="\r\n")
    readme.chmod(0o640)
    cli("publish", "--out=site", "--readme", readme)
    content = readme.read_bytes()
    assert content.startswith("Café\r\n".encode("utf-8-sig"))
    assert b"[moved]" in content
    assert content.count(b"\n") == content.count(b"\r\n")
    assert readme.stat().st_mode & 0o777 == 0o640


def test_a_readme_in_another_encoding_is_refused_and_left_alone(cli):
    Path("README.md").write_bytes(content := f"Café\n{MARKERS.format('')}".encode("cp1252"))
    assert "is not UTF-8" in cli("publish", "--out=site", "--readme=README.md", code=2).stderr
    assert Path("README.md").read_bytes() == content


def test_a_readme_that_cannot_be_written_whole_is_unchanged():
    limit = 500_000
    Path("README.md").write_text(content := MARKERS.format("") + "line\n" * limit)
    done = subprocess.run(
        [sys.executable, "-m", "torch_repro", "publish", "--out=site", "--readme=README.md"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 3
    assert f"File too large ({Path('README.md').resolve()})" in done.stderr
    assert Path("README.md").read_text() == content
    assert sorted(os.listdir()) == ["README.md", "results", "site"]


def test_a_file_that_took_the_place_of_one_of_the_sites_is_kept(cli, script):
    cli("publish", "--out=site")
    own = script("my_own = True\n", "site/repros/moved.py")
    assert "is in the way" in cli("publish", "--out=site", code=2).stderr
    Path("results/moved.jsonl").unlink()
    cli("publish", "--out=site")
    assert own.read_text() == "my_own = True\n"
    assert not Path("site/repros/moved.html").exists()


def test_a_site_whose_list_has_no_hashes_is_replaced(cli):
    cli("publish", "--out=site")
    listed = Path("site/.torch-repro-files")
    listed.write_text("\n".join(line.split("\t")[0] for line in listed.read_text().splitlines()))
    cli("publish", "--out=site", f"--site-url={SITE}")
    assert SITE in Path("site/index.html").read_text()


def test_a_script_is_no_readme(cli, script):
    own = script(text := f'"""{MARKERS.format("mine")}"""')
    assert "is a script" in cli("publish", "--out=site", "--readme", own, code=2).stderr
    assert own.read_text() == text


@pytest.mark.parametrize("name", ["moved.jsonl", "releases.txt"])
def test_merge_replaces_no_file_of_another_kind(cli, script, name):
    own = script(text := '{"prompt": "hello"}\n', f"mine/{name}")
    assert "left as it is" in cli("merge", "results", "--results=mine", code=2).stderr
    assert (own.read_text(), list(own.parent.iterdir())) == (text, [own])
