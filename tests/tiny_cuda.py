"""A tiny CUDA build of torch, whose native code calls NVIDIA's libraries as the real one does."""

import struct

from tiny_library import build_library

RUNTIME = """
extern "C" {
struct dim3 { unsigned x, y, z; };
int cudaMalloc(void **, long) { return 35; }
int cudaMemcpy(void *, void *, long, int) { return 35; }
int cudaLaunchKernel(void *, dim3, dim3) { return 35; }
int cudaGetDeviceProperties(void *, int) { return 35; }
int cudaIpcGetMemHandle(void *, void *) { return 35; }
int cudaDeviceSynchronize() { return 35; }
}
"""
NATIVE = """
extern "C" {
struct dim3 { unsigned x, y, z; };
int cudaMalloc(void **, long), cudaMemcpy(void *, void *, long, int);
int cudaLaunchKernel(void *, dim3, dim3), cudaGetDeviceProperties(void *, int);
int cudaIpcGetMemHandle(void *, void *), cudaDeviceSynchronize();

void *upload(long value) { void *p; cudaMalloc(&p, 8); cudaMemcpy(p, &value, 8, 1); return p; }
long download(void *p) { long value; cudaMemcpy(&value, p, 8, 2); return value; }
int launch(unsigned rows) { return cudaLaunchKernel(0, {1, rows, 1}, {1, 1, 1}); }
int wait_for_gpu() { return cudaDeviceSynchronize(); }
int share(void *p) { return cudaIpcGetMemHandle(0, p); }
const char *name() { static char record[2000]; cudaGetDeviceProperties(record, 0); return record; }

// Old wheels hold a copy of cuDNN, which the loader cannot replace.
__attribute__((visibility("hidden"), aligned(16))) long cudnnGetVersion() { return 1L << 40; }
__attribute__((aligned(16))) long cudnn_version() { return cudnnGetVersion(); }
}
"""
C_MODULE = """
import ctypes, os, types
native = ctypes.CDLL(os.path.dirname(__file__) + "/lib/libtorch_cuda.so")
native.upload.restype, native.name.restype = ctypes.c_void_p, ctypes.c_char_p
native.download.restype = ctypes.c_long
_cudnn = types.SimpleNamespace(getCompileVersion=lambda: (9, 1, 0))
"""
TORCH = """
import ctypes
from ._C import native
from . import cuda, testing, version

class Tensor:
    def __init__(self, value): self.address = ctypes.c_void_p(native.upload(ctypes.c_long(value)))
    def item(self): return native.download(self.address)
    def __add__(self, other): return self.pad(1)
    def sum(self): return self.pad(1)
    def pad(self, rows):
        if native.launch(rows): raise RuntimeError("CUDA error: invalid configuration argument")
        return Tensor(0)
    def require_positive(self):
        if self.item() <= 0: raise ValueError("it has to be positive")
    def top_thousand(self):
        if self.item() < 1000: raise RuntimeError("k is out of range")
    def view_as_five(self):
        raise RuntimeError(f"{self.item()} elements are not 5")

def ones(*_, **__): return Tensor(1)
def op():
    if IS_BROKEN: raise RuntimeError("op is broken")
def step(gradient):
    if IS_BROKEN or (__version__ == "2.2.0" and gradient.item()): raise RuntimeError("op is broken")
def needs_hopper(): raise RuntimeError("this needs compute capability 9.0")
"""
CUDA = """
from ._C import native
def synchronize(): native.wait_for_gpu()
def get_device_name(device): return native.name().decode()
"""
TESTING = """
def assert_close(tensor, value):
    assert tensor.item() == value, "Tensor-likes are not close!"
"""
KERNELS_SIZE = 3_000_000


def build_libraries(folder):
    runtime = build_library(folder / "libcudart.so.12", RUNTIME)
    native = build_library(folder / "libtorch_cuda.so", NATIVE, ["libcudart.so.12"])
    header = struct.pack("<IHHQHH", 0xBA55ED50, 1, 16, KERNELS_SIZE, 2, 0x101)
    return runtime, native + header + b"\xff" * (KERNELS_SIZE - 4)


def publish(index, libraries, broken, versions):
    runtime, native = libraries
    index.add("triton", "3.0", files={"triton/libcudart.so.12": runtime})
    files = {
        "torch/lib/libtorch_cuda.so": native,
        "torch/_C.py": C_MODULE,
        "torch/testing.py": TESTING,
        "torch/_utils.py": "def reraise(error): raise RuntimeError(f'in a worker: {error}')",
        "torch/cuda.py": CUDA,
    }
    for version in versions:
        code = f"IS_BROKEN = {version in broken}\n{TORCH}"
        files["torch/version.py"] = f"cuda = '{'10.2' if version < '2' else '12.4'}'\n"
        index.add("torch", version, code=code, files=files, requires=["triton"])
