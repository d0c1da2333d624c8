"""Hash, sample and overwrite the values that operators take and give. No tensor is held."""

from __future__ import annotations

import base64
import ctypes
import hashlib
from array import array
from collections.abc import Iterator
from importlib import import_module
from typing import Any

MOST_VALUES = 65_536  # in a sample
LARGEST_COPY = 8192  # values

torch: Any = import_module("torch")


class Unreadable(Exception):
    """A value that cannot be hashed, such as a sparse tensor. Nothing is said of its step."""


def tensors_in(value: object) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from tensors_in(item)


def plain_view(tensor: Any) -> Any:
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    if not is_plain or torch._C._get_tracing_state() or (tensor.numel() and not tensor.data_ptr()):
        raise Unreadable
    view = tensor.detach().dequantize() if getattr(tensor, "is_quantized", 0) else tensor.detach()
    return view.resolve_conj().resolve_neg() if hasattr(view, "resolve_neg") else view


def pieces_of(view: Any) -> Iterator[Any]:
    """Its values in order, as contiguous tensors. A large copy could hide a misuse of memory."""
    if view.is_contiguous() or view.numel() <= LARGEST_COPY:
        yield view.contiguous().cpu()
    else:
        rows = LARGEST_COPY * len(view) // view.numel()
        for part in view.split(rows) if rows else view.unbind():
            yield from pieces_of(part)


def hash_of(data: bytes) -> str:
    return hashlib.sha1(data).hexdigest()[:16]


def hash_of_values(tensor: Any) -> str:
    digest = hashlib.sha1()
    for piece in pieces_of(plain_view(tensor)):
        size = piece.numel() * piece.element_size()
        digest.update((ctypes.c_char * size).from_address(piece.data_ptr()) if size else b"")
    return digest.hexdigest()[:16]


def kind_of(tensor: Any) -> str:
    """Such as "float32[4, 3]"."""
    dtype = str(tensor.dtype).rpartition(".")[2]
    return f"{dtype}{list(tensor.shape)}" + (" that requires grad" if tensor.requires_grad else "")


def spelling_of(value: Any) -> str:
    """An argument, as text that is the same on every release."""
    if isinstance(value, torch.Tensor):
        return kind_of(value) + hash_of_values(value)
    if isinstance(value, (list, tuple)):
        return f"[{','.join(map(spelling_of, value))}]"
    if isinstance(value, slice):
        return "slice" + spelling_of([value.start, value.stop, value.step])
    if isinstance(value, torch.Generator):
        return hash_of_values(value.get_state())
    if type(value).__module__ == "numpy" and hasattr(value, "tobytes"):
        return f"{value.dtype}{value.shape}{hash_of(value.tobytes())}"
    is_literal = value is ... or isinstance(value, (type(None), int, float, complex, str, range))
    if is_literal or type(value).__module__ == "torch":  # a dtype, a device or a layout
        return repr(value)
    raise Unreadable


def sample_of(tensor: Any) -> dict[str, object]:
    flat = plain_view(tensor).reshape(-1)
    if "complex" in str(flat.dtype):
        flat = torch.view_as_real(flat).reshape(-1)
    stride = (flat.numel() - 1) // MOST_VALUES + 1 | 1  # odd, so as not to stay in one column
    values = array("d", flat[::stride].double().tolist())
    return {"values": base64.b64encode(values).decode(), "is_whole": stride == 1}


def overwrite(tensor: Any, sample: str) -> None:
    """Give a tensor the values of a whole sample. Autograd does not notice a write to `data`."""
    numbers = torch.tensor(array("d", base64.b64decode(sample)).tolist(), dtype=torch.float64)
    if "complex" in str(tensor.dtype):
        numbers = torch.view_as_complex(numbers.reshape(-1, 2))
    tensor.data.copy_(numbers.reshape(tensor.shape))
