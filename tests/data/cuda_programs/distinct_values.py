import torch

labels = torch.tensor([3, 1, 3, 0]).cuda() + 1
distinct, counts = labels.unique(return_counts=True)
torch.stack([distinct, torch.ones(3, dtype=torch.long, device="cuda")])
torch.bincount(labels)[4]
torch.repeat_interleave(distinct, counts).view(4)
