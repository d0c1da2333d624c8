"""The text of a tiny torch's __init__.py: tensors of one dimension, modes, and a profiler.

A test appends what makes its release differ, such as another entry in `kernels`.
"""

import random
import sys
import time
from array import array
from types import SimpleNamespace

strided, float64 = "strided", "torch.float64"
kernels = {
    "exp": lambda values: [2.718281828**value for value in values],
    "neg": lambda values: [-value for value in values],
    "noise": lambda values: [value + _generator.random() for value in values],
}
_generator = random.Random()
_function_modes, _dispatch_modes, _profiles = [], [], []
manual_seed = _generator.seed


class Tensor:
    layout, dtype, requires_grad = strided, float64, False

    def __init__(self, values):
        self.values = array("d", values)
        self.shape = (len(self.values),)

    def __getitem__(self, part):
        return Tensor(self.values[part])

    def _itself(self, *_):
        return self

    detach = contiguous = cpu = double = reshape = is_contiguous = _itself

    data = property(_itself)

    def copy_(self, other):
        self.values[:] = other.values

    def numel(self):
        return len(self.values)

    def element_size(self):
        return self.values.itemsize

    def data_ptr(self):
        return self.values.buffer_info()[0]

    def tolist(self):
        return self.values.tolist()


def tensor(values, dtype):
    return Tensor(values)


def get_rng_state():
    return Tensor(_generator.getstate()[1])


def _mode(stack):
    methods = {"__enter__": lambda self: stack.append(self), "__exit__": lambda *_: stack.clear()}
    return type("Mode", (), methods)


class _Operator:
    """Calls the innermost mode of a stack, with that mode set aside."""

    def __init__(self, name, stack, hook, body):
        self.__name__, self.stack, self.hook, self.body = name, stack, hook, body

    def __call__(self, tensor):
        if not self.stack:
            return self.body(tensor)
        mode = self.stack.pop()
        try:
            return getattr(mode, self.hook)(self, (), (tensor,))
        finally:
            self.stack.append(mode)


class _Overload(_Operator):
    overloadpacket = None

    def __init__(self, name):
        super().__init__(f"{name}.default", _dispatch_modes, "__torch_dispatch__", self.run)
        self.name = name

    def __str__(self):
        return f"aten.{self.__name__}"

    def run(self, tensor):
        started = time.perf_counter()
        result = Tensor(kernels[self.name](tensor.values))
        for seconds in _profiles:
            seconds[self.name] = seconds.get(self.name, 0) + time.perf_counter() - started
        return result


def composite(name, *parts):
    """A function of torch that is made of some kernels, one after the other."""

    def body(tensor):
        for part in parts:
            tensor = _Overload(part)(tensor)
        return tensor

    setattr(ops.aten, name, SimpleNamespace(overloads=lambda: ["default"]))
    return _Operator(name, _function_modes, "__torch_function__", body)


class _Profile(dict):
    def __enter__(self):
        _profiles.append(self)

    def __exit__(self, *_):
        _profiles.clear()

    def key_averages(self):
        return [
            SimpleNamespace(key=f"aten::{name}", self_cpu_time_total=seconds * 1e6)
            for name, seconds in self.items()
        ]


_C = SimpleNamespace(_get_tracing_state=lambda: None)
cuda = SimpleNamespace(_initialized=False)
nn = SimpleNamespace(Parameter=Tensor)
Generator = random.Random
ops = SimpleNamespace(aten=SimpleNamespace())
autograd = SimpleNamespace(profiler=SimpleNamespace(profile=_Profile))
overrides = SimpleNamespace(TorchFunctionMode=_mode(_function_modes))
sys.modules["torch.utils._python_dispatch"] = SimpleNamespace(
    TorchDispatchMode=_mode(_dispatch_modes)
)
exp, neg, noise = (composite(name, name) for name in ("exp", "neg", "noise"))
decay = composite("decay", "neg", "exp")
