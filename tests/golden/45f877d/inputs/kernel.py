import torch

x = torch.Tensor([1, 2])
unused = torch.neg(x)
y = torch.exp(x)
assert y.tolist()[0] > 2.71
