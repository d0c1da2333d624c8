import torch

scores = torch.randn(10, 2, 5, device="cuda").log_softmax(2).requires_grad_()
lengths, target_lengths = torch.tensor([10, 10]).int(), torch.tensor([2, 3]).int()
targets = torch.tensor([1, 2, 3, 4, 1]).int()
torch.nn.functional.ctc_loss(scores, targets, lengths, target_lengths, reduction="sum").backward()
torch.nn.functional.ctc_loss(scores, targets.long().cuda(), lengths, target_lengths).backward()
