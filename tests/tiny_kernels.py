"""The text of a tiny torch, and a kernel that a release can add to it."""

from places import TESTS

TINY_TORCH = (TESTS / "tiny_torch.py").read_text()
FUSED = """
kernels["fused"] = lambda values: [2.7**-value for value in values]
decay = composite("decay", "fused")
"""
