import torch


@torch.jit.script
def blend(one: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    return torch.sigmoid(one * other + one).tanh() * 2


one = torch.ones(8, 8, device="cuda", requires_grad=True)
for _ in range(5):
    blend(one, one).sum().backward()
