"""Copied into thin environments, where a .pth file imports it as Python starts.

`torch._native` wraps some of libtorch_cuda's kernels at import, and fails if they are not
registered. So just before it is imported, one stub is registered in place of them all.
"""

import os
import sys
from contextlib import suppress

_registrations: list[object] = []  # a registration ends when its library is collected


def _enter_stub(operator: object, /, *args: object, **kwargs: object) -> None:
    """Ends as the stubs that `stubs.py` writes do."""
    line = f"{operator}\n".encode()
    with (
        suppress(OSError, KeyError),
        open(f"{os.environ['HOME']}/.torch-repro-stub", "ab") as trace,
    ):
        trace.write(line)
    with suppress(OSError):
        os.write(2, line)
    os._exit(113)


class _Watcher:
    """A finder that finds nothing, and only sees what is about to be imported."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "torch._native" and not _registrations:
            library = sys.modules["torch"].library.Library("_", "IMPL")
            library.fallback(_enter_stub, "CUDA")
            _registrations.append(library)


sys.meta_path.insert(0, _Watcher())
