"""Show that one of CUDA's libraries, which CHECK_LIBRARY names, computes rightly in this build."""

from __future__ import annotations

import importlib
import os
from typing import Any

torch = importlib.import_module("torch")
SIZE = 64


def expect(tensor: Any, value: float) -> None:
    found = tensor.float().mean().item()
    assert abs(found - value) < 0.01 * value, f"it computed {found} for {value}"


def ones(*shape: int, dtype: Any) -> Any:
    return torch.ones(*shape, dtype=dtype, device="cuda")


def check_cublas() -> None:
    for dtype in (torch.float32, torch.float16):
        matrix, batch = ones(SIZE, SIZE, dtype=dtype), ones(2, SIZE, SIZE, dtype=dtype)
        expect(torch.mm(matrix, matrix), SIZE)
        expect(torch.addmm(ones(SIZE, dtype=dtype), matrix, matrix), SIZE + 1)  # cuBLASLt
        expect(torch.bmm(batch, batch), SIZE)


def check_cudnn() -> None:
    """Run forward and backward, since each has a library of its own."""
    for dtype in (torch.float32, torch.float16):
        weight = ones(8, 8, 3, 3, dtype=dtype).requires_grad_()
        features = torch.nn.functional.conv2d(ones(2, 8, 10, 10, dtype=dtype), weight)
        features.sum().backward()
        expect(features, 8 * 3 * 3)
        expect(weight.grad, 2 * 8 * 8)


def check_nvrtc() -> None:
    """Newer releases compile rare operators on first use, and TorchScript what it has fused."""
    tensor = ones(SIZE, dtype=torch.float32)
    expect(torch.erfinv(tensor / 2), 0.4769)
    if hasattr(torch.jit, "CompilationUnit"):
        unit = torch.jit.CompilationUnit("def fused(x):\n    return torch.relu(x * x + x) * x\n")
        for _ in range(4):  # the first runs only profile
            expect(unit.fused(tensor), 2)


CHECKS = {"cuBLAS": check_cublas, "cuDNN": check_cudnn, "NVRTC": check_nvrtc}
CHECKS[os.environ["CHECK_LIBRARY"]]()
