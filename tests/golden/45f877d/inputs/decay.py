import torch

torch.manual_seed(0)
x = torch.Tensor([1, 2])
print("loss", sum(torch.decay(x).tolist()))
