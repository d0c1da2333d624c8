"""The text of a tiny torch, and a kernel that a release can add to it."""

from places import TESTS

TINY_TORCH = (TESTS / "tiny_torch.py").read_text()
FUSED = """
kernels["fused"] = lambda values: [2.7**-value for value in values]
decay = composite("decay", "fused")
"""


def compiled(text, code="", files=None):
    """A wheel's parts, where `text` stands for C++: it ends __init__.py, but cannot be swapped."""
    run = "\nexec(open(__path__[0] + '/compiled.txt').read())\n"
    return {"code": code + run, "files": {"torch/compiled.txt": text, **(files or {})}}
