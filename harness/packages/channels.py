"""PyTorch's nightlies and release candidates, as an index that comes before the others."""

from dataclasses import replace

from packaging.version import Version

from harness.core.cuda import KNOWN_CUDA, Gpu, variant_of
from harness.core.errors import InputError
from harness.packages.sources import Sources


def variants_for(gpu: Gpu | None, cuda: str | None) -> list[str]:
    """Best first. A channel's releases are those of one variant."""
    if cuda or not gpu:
        return [variant_of(cuda) if cuda else "cpu"]
    return [variant_of(c) for c in KNOWN_CUDA if not gpu.incompatibility(c, Version("999"))]


def on_channel(sources: Sources, channel: str, variant: str) -> Sources:
    if not sources.pytorch:
        raise InputError(
            f"--channel {channel} needs PyTorch's own index, which is turned off.",
            "Leave out --index-url, or set TORCH_REPRO_PYTORCH_INDEX to a mirror.",
        )
    url = f"{sources.pytorch.rstrip('/')}/{channel}/{variant}"
    return replace(
        sources, channel=url, extras=(url, *sources.extras), pytorch=None, first_index_wins=False
    )
