"""Programs from conda-forge, for machines that reach package registries and nothing else.

conda_install.py does the work in a process of its own, which can be killed to cancel it.
"""

import json
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from harness.cache import Cache
from harness.core.errors import NetworkError
from harness.core.progress import Progress
from harness.core.text import last_line
from harness.packages.files import Target
from harness.packages.programs import run_program
from harness.packages.sources import Sources, redact

# The first records the channel's address, login and all. The rest are thousands of small files.
_UNWANTED = ("conda-meta", "man", "share/man", "share/doc", "share/terminfo")


class Conda:
    def __init__(self, sources: Sources, cache: Cache, progress: Progress) -> None:
        self._sources, self._cache, self._progress = sources, cache, progress

    def install(
        self,
        specs: Sequence[str],
        prefix: Path,
        image: Target | None = None,
        place: str | None = None,
    ) -> None:
        """With `image`, the packages are made to work at `place` on that target, not here."""
        if self._sources.offline:
            raise NetworkError("uv is set to work offline.")
        with self._cache.scratch() as scratch:
            request = {
                "channel": os.environ.get("TORCH_REPRO_CONDA_CHANNEL") or "conda-forge",
                "specs": specs,
                "proxies": self._sources.proxies,
                "repodata": str(self._cache.process_scratch / "repodata"),
                "downloads": str(scratch),
                "prefix": str(prefix),
                "final_prefix": place,
                "machine": image and image.machine,
            }
            program = [sys.executable, "-P", str(Path(__file__).with_name("conda_install.py"))]
            done = run_program(program, json.dumps(request), os.environ)
        if done.returncode:
            raise NetworkError(last_line(redact(done.stderr)) or "it was killed")
        self._progress.count(int(done.stdout))
        for folder in _UNWANTED:
            shutil.rmtree(prefix / folder, ignore_errors=True)
