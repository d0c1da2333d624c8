"""conda-forge's CPU builds. They are compiled differently, so they may only point the way."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.version import Version

from harness.backends.local import local_transport
from harness.backends.supervisor import Supervised, tuning_variables
from harness.core.errors import NetworkError
from harness.packages.sources import without_login
from harness.packages.supply import Supply
from harness.store.files import fingerprint

_SIZES = {"cpu_generic": 160_000_000, "cpu": 300_000_000}
"""The kinds of build, best first, and about what each downloads. The second comes with MKL."""
_QUICK_MKL = "mkl * h84fe81f*"
"""The build of MKL 2022 that is not packed with bzip2."""
_RELIST_SECONDS, _RETRY_SECONDS = 24 * 3600, 600


@dataclass(frozen=True)
class _Listing:
    time: float
    kinds: dict[str, str]

    @property
    def is_fresh(self) -> bool:
        return time.time() - self.time < (_RELIST_SECONDS if self.kinds else _RETRY_SECONDS)


class Scouts:
    def __init__(self, supply: Supply) -> None:
        self._supply = supply

    def download(self, release: Version) -> int | None:
        """None if the release has no scout."""
        if self._supply.cache.has(f"scout-{release}"):
            return 0
        return _SIZES[self._kinds[str(release)]] if str(release) in self._kinds else None

    @contextmanager
    def prepare(self, release: Version) -> Iterator[Supervised]:
        cache, name = self._supply.cache, f"scout-{release}"
        with cache.reserve([name]):
            folder = cache.ensure(name, lambda folder: self._install(release, folder))
            transport = local_transport(folder / "conda/bin/python", on_gpu=False)
            yield Supervised(transport, (), tuning_variables() | {"KEEP_BYTECODE": "1"})

    def _install(self, release: Version, folder: Path) -> None:
        kind = self._kinds.get(str(release), "cpu")
        self._supply.progress.status("fetching conda-forge's build")
        with self._supply.cache.room(5 * _SIZES[kind]):
            self._supply.conda.install(
                [f"pytorch =={release} {kind}*", "numpy", "setuptools"],
                folder / "conda",
                constraints=[_QUICK_MKL] * (release.major < 2),
                large=True,
            )

    @cached_property
    def _kinds(self) -> dict[str, str]:
        """Older builds are left out: their bzip2 takes longer than the real wheel's download."""
        conda, listings = self._supply.conda, self._supply.cache.records("scouts", _Listing)
        key = fingerprint(without_login(conda.channel))
        if (stored := listings.get(key)) and stored.is_fresh:
            return stored.kinds
        try:
            builds = [b for b in conda.builds_of("pytorch") if b.filename.endswith(".conda")]
        except NetworkError:
            builds = []
        kinds = {b.version: k for k in reversed(_SIZES) for b in builds if b.build.startswith(k)}
        listings.put(key, _Listing(time.time(), kinds))
        return kinds
