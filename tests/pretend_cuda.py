"""The code of a tiny torch that runs the GPU checks, and breaks as real builds are reported to."""

_CODE = """
import os, sys, types
from . import version

float32 = float16 = None
late_errors = []

class Tensor:
    # All of its elements are one value.
    def __init__(self, value, shape=()): self.value, self.shape = value, shape
    def __add__(self, number): return Tensor(self.value + number, self.shape)
    def __truediv__(self, number): return Tensor(self.value / number, self.shape)
    def sum(self): return Tensor(self.value * self.shape[0])
    def item(self): return self.value
    def backward(self): pass
    float = mean = requires_grad_ = lambda self: self

def ones(*shape, **_):
    cuda._initialized = True
    use("kernel")
    return Tensor(1, shape)

def mm(a, b): return Tensor(use("cuBLAS") or a.shape[-1])
def addmm(bias, a, b): return mm(a, b) + 1
def erfinv(x): return Tensor(use("NVRTC") or 0.4769)
bmm = mm

def conv2d(images, weight):
    use("cuDNN")
    weight.grad = Tensor(128)
    return Tensor(72, images.shape)

nn = types.SimpleNamespace(functional=types.SimpleNamespace(conv2d=conv2d))
jit = None

class cuda:
    _initialized = False
    get_device_name = lambda _: "Pretend GPU"
    is_initialized = lambda: cuda._initialized
    def synchronize():
        assert cuda._initialized, "synchronising would have started CUDA"
        if late_errors: raise RuntimeError(late_errors.pop())

def use(part):
    if part in BROKEN:
        return eval(BROKEN[part])

def fail(message): raise RuntimeError(message)
def abort(message): print(message, file=sys.stderr), os.abort()
"""


def cuda_build(cuda, **broken):
    """For TinyIndex.add. `broken` gives an expression to evaluate whenever a part is used."""
    return {
        "code": f"BROKEN = {broken!r}\n{_CODE}",
        "files": {"torch/version.py": f"cuda = {cuda!r}"},
    }
