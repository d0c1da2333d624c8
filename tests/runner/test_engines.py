"""Engines other than a local Docker: over ssh, Podman, and one that must be sent no login."""

import json
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from conftest import wait_for

from torch_repro._common.errors import UnavailableError
from torch_repro._runner.engine import Engine, tar

INFO = {"ID": "1", "ServerVersion": "28", "Architecture": "x86_64"}


@pytest.fixture
def pretend_engine(monkeypatch):
    """What it answers, by the last part of the path, and the headers of each request."""
    answers = {"version": {"ApiVersion": "1.45"}, "info": dict(INFO), "tag": {}}
    answers["build"] = {"aux": {"ID": "sha256:1"}}
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            received.append(self.headers)
            while self.headers["Transfer-Encoding"] and self.rfile.readline() != b"0\r\n":
                pass
            self.send_response(200)
            self.end_headers()
            name = self.path.partition("?")[0].rpartition("/")[2]
            self.wfile.write(json.dumps(answers[name]).encode())

        def do_POST(self):
            self.do_GET()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{server.server_port}")
        yield answers, received
        server.shutdown()


@pytest.fixture
def ssh(script, monkeypatch):
    def install(code):
        program = script(f"#!{sys.executable}\n{code}", "bin/ssh")
        program.chmod(0o755)
        monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")

    return install


def test_podman_is_refused(cli, pretend_engine, script):
    answers, _ = pretend_engine
    answers["version"]["Components"] = [{"Name": "Podman Engine"}]
    answers["info"]["Architecture"] = "amd64"
    assert "Podman" in cli("bisect", script(), "--backend=docker", code=2).stderr


def test_a_build_neither_needs_nor_sends_a_login(pretend_engine, script, monkeypatch):
    config = {"credsStore": "absent", "auths": {"registry.test": {"auth": "YWRhOmh1bnRlcjI="}}}
    monkeypatch.setenv(
        "DOCKER_CONFIG", str(script(json.dumps(config), "docker/config.json").parent)
    )
    assert list(Engine().build(tar([("Dockerfile", b"FROM a")]), "torch-repro:1", {})) == []
    assert not any("X-Registry-Config" in headers for headers in pretend_engine[1])


def test_a_silent_ssh_host_is_given_up(ssh, monkeypatch):
    ssh("import os, time\nopen('pid', 'w').write(str(os.getpid()))\ntime.sleep(600)")
    monkeypatch.setenv("DOCKER_HOST", "ssh://silent.test")
    with pytest.raises(UnavailableError, match="No Docker engine answers"):
        Engine(seconds=2)
    wait_for(lambda: not Path("/proc", Path("pid").read_text()).exists())


@pytest.mark.docker
def test_the_real_engine_over_ssh(cli, engine, releases, script, ssh, monkeypatch):
    ssh("import os, sys\nprint(*sys.argv[1:], file=open('asked', 'w'), flush=True)\n"
        "os.environ.pop('DOCKER_HOST')\nos.execvp('docker', sys.argv[-1].split())")  # fmt: skip
    with monkeypatch.context() as remote:
        remote.setenv("DOCKER_HOST", "ssh://ada@far.test:2222")
        assert cli.probe(script(), "--torch=1.2", "--backend=docker")["verdict"] == "reproduced"
        assert not Engine().is_local
    assert Path("asked").read_text() == "-l ada -p 2222 -- far.test docker system dial-stdio\n"
