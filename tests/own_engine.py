"""One test run's share of the real engine, which may hold other work and killed runs' leftovers."""

import io
import uuid

import docker

LABEL = "torch-repro.test"


class OwnEngine:
    """A labelled base image. Every layer and container that comes from it inherits the label."""

    def __init__(self, parent):
        run = uuid.uuid4().hex
        self.client, self.base_image = docker.from_env(), f"torch-repro-test:{run}"
        self._filters = {"label": f"{LABEL}={run}"}
        self.add_layer(parent, f"{LABEL}={run}", tag=self.base_image)

    def add_layer(self, parent, label, tag=None):
        dockerfile = io.BytesIO(f"FROM {parent}\nLABEL {label}".encode())
        return self.client.images.build(fileobj=dockerfile, tag=tag, rm=True)[0].id

    def images(self):
        return set(self.client.api.images(quiet=True, filters=self._filters))

    def containers(self, **options):
        return self.client.containers.list(filters=self._filters, ignore_removed=True, **options)

    def close(self):
        self.client.images.remove(self.base_image)
        assert not self.images()
