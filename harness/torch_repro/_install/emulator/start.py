"""Copied into an emulated environment, where a .pth file imports it as Python starts."""

from __future__ import annotations

import ctypes
import json
import mmap
import os
import sys
from contextlib import suppress

_SITE = os.path.dirname(__file__)
_VARIABLES = ("TORCH_REPRO_EMULATOR_REPORT", "TORCH_REPRO_VALUES")
_GPU_PACKAGES = ("cuda", "nvidia", "triton")
_COMPILERS = {
    "torch._inductor.compile_fx": b"Inductor",
    "torch.utils.cpp_extension": b"building an extension",
}

# The loader looks for a function among the global libraries first, so this one answers every call.
_emulator = ctypes.CDLL(os.path.join(_SITE, "torch/lib/libcuda.so.1"), ctypes.RTLD_GLOBAL)
_is_loading_torch = ctypes.c_bool.in_dll(_emulator, "is_loading_torch")


def _inherit_variables() -> None:
    """A process that was started with an environment of its own must still write to the report."""
    process = "self"
    with suppress(OSError):
        while _VARIABLES[0] not in os.environ:
            with open(f"/proc/{process}/stat") as stat:
                process = stat.read().rpartition(")")[2].split()[1]
            with open(f"/proc/{process}/environ", errors="replace") as environ:
                settings = (text.partition("=") for text in environ.read().split("\0"))
            os.environ.update({name: value for name, _, value in settings if name in _VARIABLES})


def _redirect_linked_in_code() -> None:
    """Old wheels hold copies of NVIDIA's code. Each function of those gets a jump, in memory."""
    with open(os.path.join(_SITE, f"{__name__}.json")) as stream:
        libraries = json.load(stream)
    protect = ctypes.CDLL(None).mprotect
    for path, offsets in libraries.items():
        # A library's handle points to the address at which it was loaded.
        base = ctypes.c_size_t.from_address(ctypes.CDLL(os.path.join(_SITE, path))._handle).value
        for name, offset in offsets:
            page = ctypes.c_void_p((base + offset) & -mmap.PAGESIZE)
            target = ctypes.cast(_emulator[name], ctypes.c_void_p)
            jump = b"\x48\xb8" + bytes(target) + b"\xff\xe0"  # mov rax, target; jmp rax
            if protect(page, 2 * mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC):
                _emulator.not_emulated(b"this release, on a system that lets no code be changed,")
            ctypes.memmove(base + offset, jump, len(jump))


def _importer() -> str:
    """The top-level package whose code is importing."""
    frame = sys._getframe(2)
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(("importlib", "_froz")):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")).partition(".")[0]


class _Watcher:
    """A finder that finds nothing, and only sees what is about to be imported."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in _COMPILERS:
            _emulator.not_emulated(_COMPILERS[name])
        # torch itself looks for these packages all the time, and does without them.
        if name in _GPU_PACKAGES and _importer() != "torch":
            _emulator.not_emulated(f"the package {name}".encode())
        if name == "torch":
            _is_loading_torch.value = True
        if name == "torch.cuda":  # torch's libraries are loaded, and have not called CUDA yet
            _redirect_linked_in_code()
            _emulator.set_cudnn_version(*sys.modules["torch._C"]._cudnn.getCompileVersion())
            _is_loading_torch.value = False

    def invalidate_caches(self) -> None:
        pass


_inherit_variables()
os.environ["USE_PYTORCH_KERNEL_CACHE"] = "0"  # or a real run could load these empty kernels
sys.meta_path.insert(0, _Watcher())
