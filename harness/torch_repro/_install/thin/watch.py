"""Copied into thin environments, where a .pth file imports it as Python starts.

It does for imports what stubs do for calls: it ends a run that needs something that was left out.
"""

from __future__ import annotations

import os
import sys

_LEFT_OUT = ("cuda", "nvidia", "triton")
_NEED_HEADERS = ("torch._inductor.compile_fx", "torch.utils.cpp_extension")
_registrations: list[object] = []  # a registration ends when its library is collected


def _stop(needed: object, *_: object, **__: object) -> None:
    """Ends as the stubs that `stubs.py` writes do."""
    try:
        os.write(2, f"{needed}\n".encode())
        with open(os.path.join(os.environ["HOME"], ".torch-repro-stub"), "a") as trace:
            trace.write(f"{needed}\n")
    finally:
        os._exit(113)


def _importer() -> str:
    """The top-level package whose code is importing."""
    frame = sys._getframe(2)
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(("importlib", "_froz")):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _register_cuda_kernels() -> None:
    """torch._native wraps some of libtorch_cuda's kernels, and fails if none is registered."""
    torch = sys.modules["torch"]
    if not torch._C._dispatch_has_kernel_for_dispatch_key("aten::bmm", "CUDA"):
        library = torch.library.Library("_", "IMPL")
        library.fallback(_stop, "CUDA")
        _registrations.append(library)


class _Watcher:
    """A finder that finds nothing, and only sees what is about to be imported."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        # torch itself looks for GPU packages all the time, and does without them.
        if name in _NEED_HEADERS or (name in _LEFT_OUT and _importer() != "torch"):
            _stop(name)
        if name == "torch._native" and not _registrations:
            _register_cuda_kernels()
        if name == "torch.cuda" and "torch._C" in sys.modules:
            # Starting CUDA fails on the whole build too, but with another error.
            vars(sys.modules["torch._C"])["_cuda_init"] = lambda: _stop("CUDA")

    def invalidate_caches(self) -> None:
        pass


sys.meta_path.insert(0, _Watcher())
