"""The files that an environment gets in place of the GPU libraries that were left out of it."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from torch_repro._install.emulator.build import c_compiler, write_emulator
from torch_repro._install.spec import EnvSpec
from torch_repro._install.thin.stubs import write_stubs
from torch_repro._install.toolchains import Toolchains

WriteOverlay = Callable[[Collection[Path], Path], object]
"""Takes the packages' folders, and the one to write to. Each is laid out like site-packages."""


@contextmanager
def overlay_writer(spec: EnvSpec, toolchains: Toolchains) -> Iterator[WriteOverlay]:
    """Enter it before the packages are fetched, so that a missing compiler wastes no download."""
    if spec.emulated:
        with c_compiler(toolchains) as compiler:
            yield partial(write_emulator, compiler)
    elif spec.thin:
        yield partial(write_stubs, spec.torch)
    else:
        yield lambda packages, overlay: None
