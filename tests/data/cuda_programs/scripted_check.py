import torch


@torch.jit.script
def checked(values: torch.Tensor) -> torch.Tensor:
    assert int(values.sum()) == 3, "three are needed"
    return values


checked(torch.ones(3, device="cuda"))
