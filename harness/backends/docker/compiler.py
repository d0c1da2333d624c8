"""conda-forge's g++, which works on any base image. torch.compile needs one."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.files import fingerprint
from harness.packages.files import Target
from harness.packages.supply import Supply

SPECS = ["gxx 12.*", "gcc 12.*", "binutils", "openssl"]
"""A later g++ may need a newer libstdc++ than the base image has. Inductor hashes with openssl."""


@contextmanager
def compiler_for_image(supply: Supply, target: Target) -> Iterator[Path]:
    """The folder that is to be copied to /opt/compiler."""

    def fetch(folder: Path) -> None:
        supply.progress.status("fetching a C++ compiler")
        supply.conda.install(SPECS, folder / "conda", target, "/opt/compiler")

    with supply.cache.use(f"compiler-{fingerprint(SPECS, target.machine)[:12]}", fetch) as folder:
        yield folder / "conda"
