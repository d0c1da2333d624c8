import torch

total = torch.ones(5, device="cuda").sum().item()
if total != 5:
    raise RuntimeError("the sum is wrong")
