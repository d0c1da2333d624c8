"""A private certificate authority that works for pip works for every client."""

import ssl
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import certifi
import pytest
import trustme
from tiny import conda_channel

from torch_repro._common.progress import Progress
from torch_repro._install.installer import Installer
from torch_repro._install.programs import trust_variables
from torch_repro._install.sources import read_sources
from torch_repro._runner.session import open_cache


@pytest.fixture
def authority(monkeypatch, tmp_path):
    authority = trustme.CA(organization_name="Private")
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("PIP_CERT", str(tmp_path / "authority.pem"))
    return authority


@pytest.fixture
def server(authority, tmp_path):
    """The test's folder, over HTTPS."""
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"https://127.0.0.1:{server.server_port}", asked
        server.shutdown()


def test_the_bundle_keeps_the_public_roots(authority, tmp_path):
    def roots(file):
        return set(ssl.create_default_context(cafile=file).get_ca_certs(binary_form=True))

    bundle = roots(trust_variables(read_sources(), tmp_path)["SSL_CERT_FILE"])
    assert bundle >= roots(certifi.where()) | roots(tmp_path / "authority.pem")


def test_conda_trusts_it(server, monkeypatch, tmp_path):
    conda_channel(tmp_path / "channel")
    monkeypatch.setenv("TORCH_REPRO_CONDA_CHANNEL", f"{server[0]}/channel")
    Installer(open_cache(), Progress()).toolchains.install_conda(["tool"], tmp_path / "prefix")
    assert (tmp_path / "prefix/bin/tool").read_text() == "text"


def test_git_trusts_it(cli, server, releases, script, monkeypatch):
    url, asked = server
    pins = script(f'[extras.apex]\ngit = "{url}/apex"\ncommit = "{"a" * 40}"', "pins.toml")
    monkeypatch.setenv("TORCH_REPRO_PINS", str(pins))
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "https")
    assert "not found" in cli.probe(script("import apex"), "--torch=2.0", code=3)["detail"]
    assert asked[0].startswith("/apex/info/refs")


@pytest.mark.docker
def test_a_container_with_the_network_has_certificates(cli, engine, releases, authority, script):
    lister = script("import ssl\nprint(*ssl.create_default_context().get_ca_certs(), sep='\\n')")
    roots = cli.probe(lister, "--torch=1.2", "--backend=docker", "--network", code=1)["stdout"]
    assert "'Private'" in roots
    assert roots.count("\n") > 20
