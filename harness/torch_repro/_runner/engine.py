"""The Docker engine that DOCKER_HOST or the current context names, and what we keep on it.

The docker package is slow to import, and most commands do without it, so it is imported on use.
"""

import atexit
import json
import os
import re
import select
import shutil
import socket
import socketserver
import subprocess
import tarfile
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import requests

from torch_repro._common.errors import TransientError, UnavailableError
from torch_repro._common.files import Records, fingerprint
from torch_repro._common.threads import cancellable_lock, check_cancelled, on_cancel
from torch_repro._install.cache import Cache
from torch_repro._install.sources import redact

IMAGE_LABEL = "torch-repro.image"
_CACHE_LABEL = "torch-repro.cache"
_SLOW_STEP = re.compile(r"Step (\d+/\d+) : (COPY|RUN)")
_SILENT_SECONDS = 300
_BUILD_STEP_SECONDS = 3600
_LATE_LAYER_SECONDS = 3600
"""An interrupted build may add a layer for this long. After a kill, it counts from the start."""
_POLL_MILLISECONDS = 50
_running_ssh: set[subprocess.Popen[bytes]] = set()

Member = tuple[str, Path | bytes]
"""A name in an archive, and its content."""


@contextmanager
def engine_errors(doing: str, *, missing_ok: bool = False) -> Iterator[None]:
    from docker import errors

    try:
        yield
    except (errors.DockerException, requests.RequestException) as error:
        if missing_ok and isinstance(error, errors.NotFound):
            return
        reason = error.explanation if isinstance(error, errors.APIError) else error
        raise UnavailableError(f"Docker failed while {doing}: {redact(str(reason))}") from None


class Engine:
    def __init__(self, seconds: int = 20) -> None:
        """Connect, or raise UnavailableError."""
        import docker

        try:
            settings = docker.utils.kwargs_from_env()
            if "base_url" not in settings:
                settings = docker.ContextAPI.kwargs_from_context() | settings
            is_over_ssh = settings.get("base_url", "").startswith("ssh://")
            if is_over_ssh:
                settings = {"base_url": _forward_ssh(settings["base_url"])}
            self.api = docker.APIClient(timeout=seconds, **settings)
            info, version = self.api.info(), self.api.version()
        except (docker.errors.DockerException, OSError, ValueError) as error:
            if "Permission denied" in str(error):
                cause = "You may not use the Docker engine's socket."
                raise UnavailableError(cause, "Join the docker group.") from None
            step = "Start Docker, or check DOCKER_HOST and the context."
            raise UnavailableError("No Docker engine answers.", step) from None
        if "Podman" in str(version.get("Components")) or "BuildahVersion" in info:
            cause = "The engine is Podman, which may ignore a request for a GPU."
            raise UnavailableError(cause, "Use --backend venv, or a Docker engine.")
        self.api.timeout = _SILENT_SECONDS
        self.id: str = info.get("ID") or info["Name"]
        self.version: str = info["ServerVersion"]
        self.architecture: str = info["Architecture"]
        self.is_local: bool = self.api.base_url == "http+docker://localhost" and not is_over_ssh
        knows_nvidia = "nvidia" in f"{info.get('Runtimes')} {info.get('DiscoveredDevices')}"
        self.may_have_gpu = knows_nvidia or not self.is_local or bool(shutil.which("nvidia-smi"))
        self._build_lock = threading.Lock()

    def inspect(self, image: str) -> dict[str, Any] | None:
        with engine_errors("looking for an image", missing_ok=True):
            return dict(self.api.inspect_image(image))
        return None

    def build(self, context: Iterator[bytes], tag: str, arguments: dict[str, str]) -> Iterator[str]:
        """Yield the number of each slow step as it starts.

        The image is tagged here at the end, since the engine may finish a cancelled build.
        """
        log = image = ""
        with engine_errors("building an image"), self._start_build(context, arguments) as response:
            for event in map(json.loads, filter(None, response.iter_lines(chunk_size=None))):
                check_cancelled()
                if "error" in event:
                    errors = [line for line in log.splitlines() if "error" in line.lower()]
                    reason = " ".join(errors[:3]) or event["error"]
                    raise UnavailableError(f"The image did not build: {reason[:500]}")
                log = (log + event.get("stream", ""))[-20_000:]
                if step := _SLOW_STEP.match(event.get("stream", "")):
                    yield step[1]
                image = event.get("aux", {}).get("ID", image)
            check_cancelled()
            if not image:
                raise UnavailableError("The engine ended the build without an image.")
            self.api.tag(image, *tag.split(":"))

    @contextmanager
    def _start_build(
        self, context: Iterator[bytes], arguments: dict[str, str]
    ) -> Iterator[requests.Response]:
        """Post a build. The docker package's build() would send the engine the user's logins.

        That function also hides the response, which must be closed to cancel a build.
        """
        options = {"buildargs": json.dumps(arguments), "networkmode": "none", "forcerm": True}
        with cancellable_lock(self._build_lock):
            response = self.api.post(
                f"{self.api.base_url}/v{self.api.api_version}/build",
                params=options,
                data=context,
                headers={"Content-Type": "application/tar"},
                stream=True,
                timeout=_BUILD_STEP_SECONDS,
            )
            with response, on_cancel(response.raw.shutdown):
                if not response.ok:
                    raise UnavailableError(f"The engine refused the build: {response.text[:500]}")
                yield response

    def run_to_end(self, name: str, seconds: float) -> bytes:
        """Start a container, and return what it printed."""
        self.api.start(name)
        try:
            with on_cancel(lambda: self.api.kill(name)):
                self.api.wait(name, timeout=int(seconds))
        except (requests.ReadTimeout, requests.ConnectionError):
            raise TransientError("The container stopped answering.") from None
        printed: bytes = self.api.logs(name)
        if not printed and self.api.inspect_container(name)["State"]["OOMKilled"]:
            raise UnavailableError("The container was killed for memory.", "Raise --memory.")
        return printed

    @contextmanager
    def run_attached(self, name: str) -> Iterator[tuple[socket.socket, Callable[[], bytes]]]:
        """Start a container. Yields a socket to its input, and a function that reads its output."""
        streams = {"stdin": 1, "stdout": 1, "stream": 1}
        with closing(self.api.attach_socket(name, streams)) as attached:
            connection: socket.socket = getattr(attached, "_sock", attached)  # TLS has no wrapper

            def read(size: int) -> bytes:
                data = b""
                while len(data) < size and (part := connection.recv(size - len(data))):
                    data += part
                return data

            def next_frame() -> bytes:
                """Read a frame, whose header ends with its size. The package's reader can hang."""
                return read(int.from_bytes(read(8)[4:]))

            self.api.start(name)
            with closing(connection):
                yield connection, next_frame

    def remove_layers(self, cache_label: str) -> None:
        """Remove the layers that one cache's builds made and no image has."""
        unfinished = {"label": f"{_CACHE_LABEL}={cache_label}", "dangling": True}
        with ExitStack() as despite_errors:
            for layer in self.api.images(filters=unfinished):
                if not self._is_derived(layer):
                    despite_errors.callback(self.api.remove_image, layer["Id"])

    def _is_derived(self, layer: dict[str, Any]) -> bool:
        """Whether a user built it on one of our images, whose labels it has inherited."""
        if IMAGE_LABEL not in layer["Labels"]:
            return False
        parent = self.inspect(layer["ParentId"]) if layer["ParentId"] else None
        return not parent or IMAGE_LABEL in parent["Config"]["Labels"]


@dataclass(frozen=True)
class Claim:
    """A claim ties an image, a container or layers to a cache entry, which takes them with it.

    So images count against the cap, and a killed command's container goes with its other
    leftovers. Nothing unclaimed is ever removed.
    """

    engine: str
    image: str = ""
    container: str = ""
    layers: str = ""

    def write(self, folder: Path) -> None:
        Records(folder, Claim).put("claim", self)


@contextmanager
def building(cache: Cache, engine: str) -> Iterator[str]:
    """Claim a build's layers, and yield the label that they must carry.

    A cache's builds share the claim, so none loses its newest layer to the clean-up of another.
    """
    label = fingerprint(socket.gethostname(), str(cache.root))[:12]
    with cache.scratch(f"layers-{fingerprint(engine, label)[:12]}") as folder:
        Claim(engine, layers=label).write(folder)
        unfinished = folder / f"{uuid.uuid4().hex}.build"
        unfinished.touch()
        try:
            yield label
        except BaseException:
            unfinished.touch()
            raise
        unfinished.unlink()


def remove_claimed(folder: Path) -> bool:
    """Remove what an entry claims. Returns False if that must wait, as for an absent engine."""
    claim = Records(folder, Claim).get("claim")
    if not claim:
        return True
    engine = _current_engine()
    if not engine or engine.id != claim.engine:
        return False
    try:
        with engine_errors("cleaning up", missing_ok=not claim.layers):
            if claim.image:
                engine.api.remove_image(claim.image)
            elif claim.layers:
                engine.remove_layers(claim.layers)
            else:
                engine.api.remove_container(claim.container, v=True, force=True)
    except UnavailableError:
        return False
    since = time.time() - _LATE_LAYER_SECONDS
    return not any(build.stat().st_mtime > since for build in folder.glob("*.build"))


@cache
def _current_engine() -> Engine | None:
    try:
        return Engine()
    except UnavailableError:
        return None


def tree(name: str, path: Path) -> Iterator[Member]:
    yield name, path
    if path.is_dir() and not path.is_symlink():
        for child in sorted(path.iterdir()):
            yield from tree(f"{name}/{child.name}", child)


def tar(members: Iterable[Member], *, writable: bool = False) -> Iterator[bytes]:
    """Stream a tar whose files anyone can read. A build's context is too large for memory."""
    for name, source in members:
        info = tarfile.TarInfo(name)
        info.mode = 0o777 if writable else 0o755
        if isinstance(source, bytes):
            info.size = len(source)
            yield info.tobuf() + source
        else:
            info.mtime = int(source.lstat().st_mtime)  # bytecode is checked against it
            if source.is_symlink():
                info.type, info.linkname = tarfile.SYMTYPE, os.readlink(source)
            elif source.is_dir():
                info.type = tarfile.DIRTYPE
            else:
                info.size = source.stat().st_size
            yield info.tobuf()
            if info.size:
                with source.open("rb") as stream:
                    yield from iter(partial(stream.read, 1 << 20), b"")
        if padding := bytes(-info.size % tarfile.BLOCKSIZE):
            yield padding
    yield bytes(2 * tarfile.BLOCKSIZE)


@cache
def _forward_ssh(url: str) -> str:
    """Return the address of a local socket that leads to an ssh:// engine until this process ends.

    The docker package reads from ssh's pipe, where no time-out holds, so a silent host would hang
    it. Time-outs hold on a real socket, and ssh is ended when the client hangs up.
    """
    command = _ssh_command(url)

    class Connection(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            hang_up = select.poll()
            hang_up.register(self.request, select.POLLHUP)
            with subprocess.Popen(command, stdin=self.request, stdout=self.request) as ssh:
                _running_ssh.add(ssh)
                while ssh.poll() is None:
                    if hang_up.poll(_POLL_MILLISECONDS):
                        ssh.kill()
                        ssh.wait()
                _running_ssh.discard(ssh)

    folder = tempfile.mkdtemp(prefix="torch-repro-")
    atexit.register(_end_ssh, folder)
    server = socketserver.ThreadingUnixStreamServer(os.path.join(folder, "engine"), Connection)
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"unix://{folder}/engine"


def _ssh_command(url: str) -> list[str]:
    address = urlsplit(url)
    program = shutil.which("ssh")
    if not program or not address.hostname:
        raise ValueError("ssh is not installed, or the address names no host")
    user = ["-l", unquote(address.username)] if address.username else []
    port = ["-p", str(address.port)] if address.port else []
    return [program, *user, *port, "--", address.hostname, "docker system dial-stdio"]


def _end_ssh(folder: str) -> None:
    for ssh in list(_running_ssh):
        ssh.kill()
    shutil.rmtree(folder, ignore_errors=True)
