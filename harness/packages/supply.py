"""The parts of this layer, put together."""

from collections.abc import Sequence

from harness.cache import Cache
from harness.core.errors import InputError
from harness.core.progress import Progress
from harness.packages.channels import on_channel
from harness.packages.conda import Conda
from harness.packages.index import Index
from harness.packages.pythons import Pythons
from harness.packages.resolver import Resolver
from harness.packages.sources import Sources, read_sources
from harness.packages.wheels import Wheels


class Supply:
    def __init__(
        self, cache: Cache, progress: Progress, index_url: str | None = None, refresh: bool = False
    ) -> None:
        self.cache, self.progress, self._refresh = cache, progress, refresh
        self._use(read_sources(index_url))

    def switch_to(self, channel: str, variants: Sequence[str]) -> None:
        """Take torch from a channel, in the first of the variants that it has."""
        usual = self.sources
        for variant in variants:
            self._use(on_channel(usual, channel, variant))
            if variant == variants[-1] or self.index.files("torch"):
                return
        raise InputError(f"No build on the {channel} channel suits this GPU.", "Use --device cpu.")

    def _use(self, sources: Sources) -> None:
        cache, progress, self.sources = self.cache, self.progress, sources
        self.index = Index(sources, cache, progress, self._refresh)
        self.conda = Conda(sources, cache, progress)
        self.pythons = Pythons(sources, self.conda, cache, progress)
        self.resolver = Resolver(self.index, self.pythons, cache, progress)
        self.wheels = Wheels(self.index, cache, progress)
