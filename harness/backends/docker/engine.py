"""The Docker engine that DOCKER_HOST or the current context names."""

import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import docker
import requests
from docker.errors import APIError, DockerException, ImageNotFound, NotFound
from packaging.version import Version

from harness.core.errors import ReproError, UnavailableError
from harness.core.work import check_cancelled, on_cancel, turn
from harness.packages.files import Target
from harness.packages.sources import redact

IMAGE_LABEL = "torch-repro.image"
_RELEASE_LABEL = "torch-repro.release"
_PATIENCE_SECONDS = 3600


def release_of(tag: str) -> str:
    """The part of a tag that is the same for images that share torch's layer."""
    return tag.partition(":")[2].partition("-py3")[0]


@contextmanager
def engine_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except (DockerException, requests.RequestException) as error:
        said = error.explanation if isinstance(error, APIError) else error
        raise UnavailableError(f"Docker failed while {doing}: {redact(str(said))}") from None


class Engine:
    def __init__(self, seconds: int = 20) -> None:
        """Connect, or raise UnavailableError."""
        try:
            self.api = docker.from_env(timeout=seconds, use_ssh_client=True).api
            self._info: dict[str, Any] = self.api.info()
        except (DockerException, OSError, ValueError) as error:
            if "Permission denied" in str(error):
                raise UnavailableError(
                    "You may not use the Docker engine's socket.", "Join the docker group."
                ) from None
            raise UnavailableError(
                "No Docker engine answers.", "Start Docker, or check DOCKER_HOST and the context."
            ) from None
        self.api.timeout = _PATIENCE_SECONDS
        self._building = threading.Lock()
        self.id: str = self._info.get("ID") or self._info["Name"]
        self.version: str = self._info["ServerVersion"]
        self.is_local: bool = self.api.base_url == "http+docker://localhost"

    @property
    def target(self) -> Target:
        return Target.linux(self._info["Architecture"], Version("2.28"))

    @property
    def may_have_gpu(self) -> bool:
        """False when it surely has none, which spares a container and perhaps a pull."""
        registered = "nvidia" in str([self._info.get(k) for k in ("Runtimes", "DiscoveredDevices")])
        return registered or not self.is_local or bool(shutil.which("nvidia-smi"))

    def inspect(self, image: str) -> dict[str, Any] | None:
        with engine_errors("looking for an image"), suppress(ImageNotFound):
            return dict(self.api.inspect_image(image))
        return None

    def pull(self, image: str) -> dict[str, Any]:
        try:
            with engine_errors(f"pulling {image}"):
                self.api.pull(image)
                return dict(self.api.inspect_image(image))
        except UnavailableError as error:
            raise ReproError(
                str(error), "Name a base image that the engine has or can pull, with --base-image."
            ) from None

    def images(self) -> list[dict[str, Any]]:
        with engine_errors("listing images"):
            return list(self.api.images(filters={"label": IMAGE_LABEL, "dangling": False}))

    def build(self, context: Iterator[bytes], tag: str, arguments: dict[str, str]) -> Iterator[str]:
        """Yield each step as it starts."""
        log = ""
        with engine_errors("building an image"), self._closing_responses():
            events = self.api.build(
                fileobj=context,
                custom_context=True,
                tag=tag,
                buildargs=arguments,
                network_mode="none",
                use_config_proxy=False,  # a proxy's address may hold a login
                rm=True,
                forcerm=True,
                decode=True,
            )
            for event in events:
                check_cancelled()
                if "error" in event:
                    errors = [line for line in log.splitlines() if "error" in line.lower()]
                    said = " ".join(errors[:3]) or event["error"]
                    raise UnavailableError(f"The image did not build: {said[:500]}")
                log = (log + event.get("stream", ""))[-20_000:]
                if event.get("stream", "").startswith("Step "):
                    yield event["stream"]

    @contextmanager
    def _closing_responses(self) -> Iterator[None]:
        """Hanging up is what cancels a build, and the docker package hides its response."""
        responses: list[requests.Response] = []

        def catch(response: requests.Response, **_: object) -> None:
            if response.request.path_url.partition("?")[0].endswith("/build"):
                responses.append(response)

        with turn(self._building):
            self.api.hooks["response"].append(catch)
            try:
                with on_cancel(lambda: responses[0].raw.shutdown()):
                    yield
            finally:
                self.api.hooks["response"].remove(catch)
                for response in responses:
                    response.close()

    def remove_image(self, tag: str) -> None:
        """Remove one of our tags, and what an unfinished build of it left."""
        with engine_errors("removing an image"):
            with suppress(ImageNotFound):
                self.api.remove_image(tag)
            unfinished = {"label": f"{_RELEASE_LABEL}={release_of(tag)}", "dangling": True}
            for _ in range(20):  # a cancelled build takes a moment to let go
                with suppress(APIError):
                    for leftover in self.api.images(filters=unfinished):
                        self.api.remove_image(leftover["Id"])
                    return
                time.sleep(0.5)
        raise UnavailableError(f"A build of {tag} is still running.")

    def remove_container(self, name: str) -> None:
        with engine_errors("removing a container"), suppress(NotFound):
            self.api.remove_container(name, v=True, force=True)
