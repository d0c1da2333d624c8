import torch

point = torch.randn(3, dtype=torch.double, device="cuda", requires_grad=True)
torch.autograd.gradcheck(torch.sin, point)
