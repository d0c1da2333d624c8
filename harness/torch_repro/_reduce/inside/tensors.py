"""Write code for a tensor or an array like a given one."""

from __future__ import annotations

import re
from typing import Any

from .kinds import is_a


def can_write(array: Any) -> bool:
    layout = str(getattr(array, "layout", "torch.strided"))
    is_quantized = getattr(array, "is_quantized", False)
    return layout in ("torch.strided", "torch.sparse_coo") and not is_quantized


def array_code(array: Any, values: str, is_random: bool) -> str:
    """`values` is code for its numbers. Without that, they are made up."""
    shape = tuple(map(int, array.shape))
    if not is_a(array, "numpy", "ndarray"):
        return tensor_code(array, shape, values, is_random)
    start = f"array({values}" if values else f"ones({shape}"
    return f"numpy.{start}, dtype={array.dtype.name!r})"


def tensor_code(tensor: Any, shape: tuple[int, ...], values: str, is_random: bool) -> str:
    is_float = re.search("float|complex", str(tensor.dtype))
    more = "" if str(tensor.dtype) == "torch.float32" else f", dtype={tensor.dtype}"
    more += "" if str(tensor.device) == "cpu" else f", device={tensor.device.type!r}"
    function = "zeros" if not is_float else "rand" if is_random else "ones"  # 0 is a valid index
    code = f"torch.{function}({', '.join(map(str, shape)) or '()'}{more})"
    code = f"torch.tensor({values}{more})" if values else code
    if str(tensor.layout) == "torch.sparse_coo":
        code += ".to_sparse()"
    elif not tensor.is_contiguous():
        filling = f"fill_({int(bool(is_float))})" if 0 in tensor.stride() else f"copy_({code})"
        code = f"torch.empty_strided({shape}, {tuple(tensor.stride())}{more}).{filling}"
    if is_a(tensor, "torch.nn", "Parameter"):
        return f"torch.nn.Parameter({code}{'' if tensor.requires_grad else ', False'})"
    if tensor.requires_grad:
        code += ".requires_grad_()" if tensor.is_leaf else ".requires_grad_().clone()"
    return code
