import torch

print(1 / torch.ones(4, device="cuda").mean().item())
