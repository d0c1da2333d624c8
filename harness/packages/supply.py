"""The parts of this layer, put together."""

from harness.core.progress import Progress
from harness.packages.conda import Conda
from harness.packages.index import Index
from harness.packages.pythons import Pythons
from harness.packages.resolver import Resolver
from harness.packages.sources import read_sources
from harness.packages.wheels import Wheels
from harness.store.cache import Cache


class Supply:
    def __init__(
        self, cache: Cache, progress: Progress, index_url: str | None = None, refresh: bool = False
    ) -> None:
        self.cache, self.progress, self.sources = cache, progress, read_sources(index_url)
        self.index = Index(self.sources, cache, progress, refresh)
        self.conda = Conda(self.sources, cache, progress)
        self.pythons = Pythons(self.sources, self.conda, cache, progress)
        self.resolver = Resolver(self.index, self.pythons, cache, progress)
        self.wheels = Wheels(self.index, cache, progress)
