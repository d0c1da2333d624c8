"""The Docker engine that DOCKER_HOST or the current context names."""

import shutil
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import docker
import requests
from docker.errors import APIError, DockerException, ImageNotFound, NotFound
from packaging.version import Version

from harness.core.errors import ReproError, UnavailableError
from harness.core.threads import cancellable_lock, check_cancelled, on_cancel
from harness.packages.files import Target
from harness.packages.sources import redact

IMAGE_LABEL = "torch-repro.image"
_CACHE_LABEL = "torch-repro.cache"
_PATIENCE_SECONDS = 3600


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
        """Yield each step as it starts.

        The tag comes last and from here, since the engine may finish a build that was cancelled.
        """
        log = image = ""
        with engine_errors("building an image"), self._closing_responses():
            events = self.api.build(
                fileobj=context,
                custom_context=True,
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
                image = event.get("aux", {}).get("ID", image)
            check_cancelled()
            if not image:
                raise UnavailableError("The engine ended the build without an image.")
            self.api.tag(image, *tag.split(":"))

    @contextmanager
    def _closing_responses(self) -> Iterator[None]:
        """Hanging up is what cancels a build, and the docker package hides its response."""
        responses: list[requests.Response] = []

        def catch(response: requests.Response, **_: object) -> None:
            if response.request.path_url.partition("?")[0].endswith("/build"):
                responses.append(response)

        with cancellable_lock(self._building):
            self.api.hooks["response"].append(catch)
            try:
                with on_cancel(lambda: responses[0].raw.shutdown()):
                    yield
            finally:
                self.api.hooks["response"].remove(catch)
                for response in responses:
                    response.close()

    def remove_image(self, tag: str) -> None:
        with engine_errors("removing an image"), suppress(ImageNotFound):
            self.api.remove_image(tag)

    def remove_layers(self, cache: str) -> None:
        """Remove the layers that one cache's builds made and no image has."""
        unfinished = {"label": f"{_CACHE_LABEL}={cache}", "dangling": True}
        with engine_errors("removing what a build left"), ExitStack() as despite_errors:
            for layer in self.api.images(filters=unfinished):
                if not self._is_derived(layer):
                    despite_errors.callback(self.api.remove_image, layer["Id"])

    def _is_derived(self, layer: dict[str, Any]) -> bool:
        """Whether a user built it on one of our images, whose labels it has inherited."""
        if IMAGE_LABEL not in layer["Labels"]:
            return False
        parent = layer["ParentId"] and self.inspect(layer["ParentId"])
        return not parent or IMAGE_LABEL in parent["Config"]["Labels"]

    def remove_container(self, name: str) -> None:
        with engine_errors("removing a container"), suppress(NotFound):
            self.api.remove_container(name, v=True, force=True)
