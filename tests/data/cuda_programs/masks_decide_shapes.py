import torch

values = torch.arange(10.0, device="cuda")
large = values[values > 3]
(large.view(2, 3) + torch.ones(2, 3, device="cuda")).sum()
large.topk(5)
