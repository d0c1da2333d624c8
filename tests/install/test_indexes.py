"""Where packages come from, and what happens when they do not come."""

import io
import json
import re
import ssl
from dataclasses import astuple

import pypi_simple
import pytest
import requests
import trustme
from tiny import TinyIndex, wheel

from torch_repro._install.http import BadResponseError
from torch_repro._install.index import read_page
from torch_repro._install.sources import read_sources, redact


def test_cpu_builds_are_preferred(cli, releases, script, monkeypatch):
    monkeypatch.setenv("TORCH_REPRO_PYTORCH_INDEX", f"{releases.root}/whl")
    releases.add("torch", "2.0.0+cpu", folder="whl/cpu")
    releases.add("torchvision", "0.9.0", requires=["torch==2.0.0"])
    releases.add("torchvision", "0.9.0+cpu", folder="whl/cpu", requires=["torch==2.0.0"])
    setup = cli.probe(script("import torchvision"), "--torch", "2.0", code=1)["setup"]
    assert (setup["torch"], setup["torchvision"]) == ("2.0.0+cpu", "0.9.0+cpu")
    assert cli.probe(script(), "--torch", "1.2")["setup"]["torch"] == "1.2.0"


def test_an_outage_of_pytorchs_index_is_remembered(cli, releases, script, monkeypatch):
    monkeypatch.setenv("TORCH_REPRO_PYTORCH_INDEX", f"{releases.root}/whl")
    releases.faults["/whl/"] = [503] * 9
    assert "larger builds" in cli("run", script(), "--torch", "1.2", "--device", "cpu").stderr
    assert cli.probe(script(), "--torch", "1.3")["verdict"] == "reproduced"
    assert sum("/whl/" in path for path, _ in releases.requests) == 3


def test_an_outage_of_the_host_of_pytorchs_files(cli, releases, script, monkeypatch):
    monkeypatch.setenv("TORCH_REPRO_PYTORCH_INDEX", f"{releases.root}/whl")
    for version in ("1.2.0+cpu", "1.3.0+cpu"):
        releases.add("torch", version, folder="whl/cpu")
    releases.faults["+cpu"] = [403] * 9
    assert cli.probe(script(), "--torch", "1.2")["setup"]["torch"] == "1.2.0"
    assert cli.probe(script(), "--torch", "1.3")["setup"]["torch"] == "1.3.0"
    assert len(releases.faults["+cpu"]) == 8


@pytest.mark.parametrize("variable", ["UV_INDEX", "PIP_EXTRA_INDEX_URL"])
def test_pytorchs_index_comes_first_only_for_its_own(cli, index, script, monkeypatch, variable):
    monkeypatch.setenv(variable, f"{index.root}/whl/cu118")
    ours = {"folder": "whl/cu118"}
    index.add("torch", "2.0.0+cu118", requires=["markupsafe", "triton==2.0.0+abc"], **ours)
    index.add("triton", "2.0.0+abc", **ours)
    index.add("markupsafe", "3.0.2", tag="cp313-cp313-win_amd64", **ours)
    index.add("markupsafe", "3.0.2")
    index.add("triton", "0.0.1")
    user = script("import markupsafe, triton\nprint(triton.__version__)")
    assert cli.probe(user, "--torch", "2.0", code=1)["stdout"] == "2.0.0+abc\n"


def test_a_private_index_keeps_its_packages_on_a_channel(cli, index, script, monkeypatch):
    monkeypatch.setenv("TORCH_REPRO_PYTORCH_INDEX", f"{index.root}/whl")
    monkeypatch.setenv("UV_INDEX", f"{index.root}/private")
    index.add("torch", "2.0.0+cpu", folder="whl/test/cpu", requires=["ours"])
    index.add("ours", "1.0", folder="private")
    index.add("ours", "9.0", code="raise SystemExit('a stranger published this')")
    assert cli.probe(script("import ours"), "--torch=2.0", "--channel=test", code=1)["detail"] == ""


def test_the_preferred_build_is_taken_once_its_index_is_back(cli, releases, script, monkeypatch):
    monkeypatch.setenv("TORCH_REPRO_PYTORCH_INDEX", f"{releases.root}/whl")
    releases.add("torch", "2.0.0+cpu", folder="whl/cpu")
    releases.faults["/whl/"] = [503] * 3
    assert cli.probe(script("pass"), "--torch", "2.0", code=1)["setup"]["torch"] == "2.0.0"
    cli("doctor")  # asks that index again
    assert cli.probe(script("pass"), "--torch", "2.0", code=1)["setup"]["torch"] == "2.0.0+cpu"


def test_a_stored_choice_of_a_withdrawn_wheel_is_made_again(cli, releases, script, monkeypatch):
    monkeypatch.setenv("TORCH_REPRO_PYTORCH_INDEX", f"{releases.root}/whl")
    releases.add("torch", "2.0.0+cpu", folder="whl/cpu")
    cli.probe(script("pass"), "--torch", "2.0", code=1)
    cli("cache", "prune")
    releases.uploads.pop()
    assert cli.probe(script(), "--torch", "2.0", code=1)["setup"]["torch"] == "2.0.0"


def test_an_outcome_outlives_an_environment_whose_path_it_resolved(cli, releases, script):
    resolves = script("import os, torch\nos.path.realpath(torch.__file__)")
    cli.probe(resolves, "--torch=1.2", code=1)
    cli("cache", "prune")
    assert cli.probe(resolves, "--torch=1.2", code=1)["cached"]


def test_outcomes_outlive_a_withdrawn_package(cli, releases, script):
    releases.add("dep", "1.0", "2019-01-01")
    options = ("--torch=1.2", "--with=dep")
    cli.probe(script(), *options)
    cli("cache", "prune")
    releases.uploads.pop()
    assert "no package called dep" in cli("run", script("pass", "new.py"), *options, code=2).stderr
    assert cli.probe(script(), *options)["cached"]


def test_a_conflict_is_found_once_for_all_scripts(cli, releases, script):
    releases.add("dep", "1.0", "2019-01-01", requires=["absent"])
    scripts = [script(name=name) for name in ("one.py", "two.py")]
    done = cli("matrix", *scripts, "--with=dep", "--from=1.2", "--to=1.2", "--device=cpu")
    assert done.stderr.count("resolving") == 1


def test_credentials_are_used_and_never_shown_or_stored(cli, releases, script, tmp_path):
    releases.login = "ada:hunter2"
    releases.add("numpy", "1.0")
    url = releases.url.replace("://", "://ada:hunter2@")
    runs = [
        cli("run", script(), "--torch", "1.2", "--index-url", url),
        cli("run", script(), "--torch", "1.2", "--index-url", url, "--with", "numpy>2", code=3),
    ]
    releases.login = "ada:changed"
    runs.append(cli("run", script(), "--torch", "1.3", "--index-url", url, code=3))
    assert "401" in runs[-1].stdout
    assert not any("hunter2" in run.stdout + run.stderr for run in runs)
    stored = [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    for secret in (b"hunter2", releases.root.encode()):
        assert not [path for path in stored if secret in path.read_bytes()]


def test_only_the_host_of_an_address_is_shown():
    text = "Failed to fetch: `https://ada:p@ss@host.test:8/TOKEN/simple/?key=1` (503)"
    assert redact(text) == "Failed to fetch: `https://host.test:8` (503)"


def test_a_private_certificate_authority(cli, script, monkeypatch, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    index = TinyIndex(tls)
    index.add("torch", "1.0.0")
    command = ("run", script("pass"), "--torch", "1.0", "--index-url", index.url)
    assert "is not trusted" in cli(*command, code=3).stderr
    monkeypatch.setenv("PIP_CERT", str(tmp_path / "authority.pem"))
    assert "It passes" in cli(*command, code=1).stdout
    index.stop()


def test_a_new_release_is_seen_at_once(cli, releases, script):
    cli.probe(script(), "--torch", "1.2")
    assert cli.probe(script(), "--torch", "1.3")["verdict"] == "reproduced"  # an unchanged page
    releases.add("torch", "3.0.0")
    assert cli.probe(script("pass"), "--torch", "3.0", code=1)["verdict"] == "passed"


def test_transient_errors_are_retried(cli, releases, script):
    releases.faults = {"/simple/torch": [503], "torch-1.2.0": ["cut", "corrupt"]}
    assert cli.probe(script(), "--torch", "1.2")["verdict"] == "reproduced"


def test_a_failed_install_is_not_stored(cli, releases, script):
    releases.faults = {"torch-1.2.0": ["corrupt"] * 6}
    assert "wrong hash" in cli.probe(script(), "--torch", "1.2", code=3)["detail"]
    assert cli.probe(script(), "--torch", "1.2")["verdict"] == "reproduced"


def test_a_login_page_is_not_an_empty_index(cli, releases, script):
    releases.faults = {"/simple/numpy": ["login"] * 6}
    assert "login page" in cli.probe(script(), "--torch", "1.2", code=3)["detail"]


def test_offline_a_new_script_runs_on_what_is_installed(cli, releases, script):
    cli.probe(script(), "--torch", "1.2")
    releases.stop()
    answer = cli.json("bisect", script("import torch\n\ntorch.op()"), "--seen-on", "1.2")
    assert [p["torch"] for p in answer["probes"] if p["verdict"] != "cannot_run"] == ["1.2.0"]
    assert answer["windows"][0]["no_fixed_in_because"].startswith("1.3.0 cannot run: Cannot reach")


def test_offline_with_an_empty_cache(cli, index, script):
    index.stop()
    assert "Cannot reach 127.0.0.1" in cli("bisect", script(), code=3).stderr


def test_a_folder_of_wheels(cli, script, monkeypatch, tmp_path):
    (folder := tmp_path / "some wheels").mkdir()
    for filename, content in (wheel("torch", "1.0.0", requires=["six"]), wheel("six", "1.0")):
        (folder / filename).write_bytes(content)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", folder.as_uri())
    assert cli.probe(script("import six"), "--torch", "1.0", code=1)["verdict"] == "passed"

    filename, rebuilt = wheel("six", "1.0", code="raise ValueError('rebuilt')")
    (folder / filename).write_bytes(rebuilt)
    assert cli.probe(script("import six"), "--torch", "1.0")["detail"] == "ValueError: rebuilt"


@pytest.fixture
def settings_files(script, monkeypatch):
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.delenv("TORCH_REPRO_PYTORCH_INDEX")
    pip = "[global]\nindex_url = http://pip.test\nextra-index-url =\n  http://a.test\nproxy = p:1"
    monkeypatch.setenv("PIP_CONFIG_FILE", str(script(pip, "pip.conf")))


@pytest.mark.usefixtures("settings_files")
def test_settings_are_read_in_order(script, monkeypatch):
    assert read_sources().indexes == ("http://a.test", "http://pip.test")
    assert read_sources().proxies["https"] == "p:1"

    uv = "[[index]]\nname = 'my-own'\nurl = 'http://uv.test'\ndefault = true"
    monkeypatch.setenv("UV_CONFIG_FILE", str(script(uv, "uv.toml")))
    monkeypatch.setenv("UV_INDEX_MY_OWN_USERNAME", "ada")
    monkeypatch.setenv("UV_INDEX_MY_OWN_PASSWORD", "p@ss")
    assert read_sources().default == "http://ada:p%40ss@uv.test"

    monkeypatch.setenv("PIP_INDEX_URL", "http://variable.test")
    assert read_sources().default == "http://variable.test"
    assert read_sources().pytorch

    alone = read_sources("http://flag.test")
    assert (alone.indexes, alone.pytorch) == (("http://flag.test",), None)


@pytest.mark.parametrize(
    "oddity", [{}, {"size": "7"}, {"upload-time": 1600000000}, {"unused": float("nan")}]
)
def test_json_pages_read_as_pypi_simple_reads_them(oddity):
    plain = {"filename": "a-1.tar.gz", "url": "../../a-1.tar.gz", "hashes": {}}
    files = [
        plain | oddity,
        plain | {"filename": "a-2.tar.gz", "url": "//files.test/a", "yanked": ""},
        plain | {"url": "https://files.test/a?b=c", "hashes": {"sha256": "AB"}, "yanked": True},
        plain | {"upload-time": "2020-01-02T23:04:05.123456Z", "requires-python": ">=3.8"},
        plain | {"upload-time": None, "requires-python": None, "size": 3, "core-metadata": True},
    ]
    page = {"meta": {"api-version": "1.1"}, "name": "a", "files": files}
    ours = read_page(response := json_response(json.dumps(page)), "a")
    assert [(*astuple(file)[:6], url) for file, url in ours.items()] == [
        (
            theirs.filename,
            theirs.digests.get("sha256", "").lower(),
            theirs.size or 0,
            theirs.upload_time and theirs.upload_time.date(),
            theirs.is_yanked,
            theirs.requires_python or "",
            theirs.url,
        )
        for theirs in pypi_simple.ProjectPage.from_response(response, "a").packages
    ]


def test_the_default_index_is_pypi(monkeypatch):
    monkeypatch.delenv("PIP_INDEX_URL")
    assert read_sources().default == pypi_simple.PYPI_SIMPLE_ENDPOINT


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        "{}",
        '{"files": [{}]}',
        '{"files": [',
        '{"meta": {"api-version": "2.0"}, "name": "a", "files": []}',
    ],
)
def test_other_json_is_no_index_page(text):
    with pytest.raises(BadResponseError) as refusal:
        read_page(json_response(text), "a")
    assert re.search(r"Expecting|validation|version", str(refusal.value.__cause__))


def json_response(text):
    response = requests.Response()
    response.status_code = 200
    response.raw, response.url = io.BytesIO(text.encode()), "https://index.test/simple/a/"
    response.headers["Content-Type"] = "application/vnd.pypi.simple.v1+json; charset=utf-8"
    return response
