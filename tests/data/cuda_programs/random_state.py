import torch
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)
state = torch.cuda.get_rng_state()
torch.randperm(100, device="cuda")
torch.cuda.set_rng_state(state)
noise = torch.randn(64, device="cuda", requires_grad=True)
checkpoint(torch.nn.Dropout(), noise, use_reentrant=True).sum().backward()
