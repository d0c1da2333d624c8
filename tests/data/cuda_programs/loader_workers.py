import torch
from torch.utils.data import DataLoader, TensorDataset

model = torch.nn.DataParallel(torch.nn.Linear(4, 2).cuda())
data = TensorDataset(torch.ones(8, 4))
for (batch,) in DataLoader(data, batch_size=4, num_workers=1, pin_memory=True):
    assert batch.is_pinned()
    model(batch.cuda(non_blocking=True)).sum().backward()
