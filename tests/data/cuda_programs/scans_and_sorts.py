import torch

for size in (7, 300_000):
    values = torch.rand(3, size, device="cuda")
    values.cumsum(1), values.flatten().cumsum(0), values.sort(), values.topk(5)
    values.softmax(1), values.std(), values.median(1), values.argmax(), values.histc()
    values[0].index_put_((torch.zeros(size, dtype=torch.long, device="cuda"),), values[0] + 1, True)
