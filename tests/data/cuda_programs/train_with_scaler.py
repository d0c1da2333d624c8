import torch
from torch import nn

model = nn.Sequential(
    nn.Conv2d(3, 8, 3),
    nn.GroupNorm(2, 8),
    nn.GELU(),
    nn.MaxPool2d(2),
    nn.Flatten(),
    nn.Linear(72, 4),
).cuda()
optimizer = torch.optim.AdamW(model.parameters())
scaler = torch.cuda.amp.GradScaler()
for _ in range(3):
    with torch.cuda.amp.autocast():
        scores = model(torch.randn(2, 3, 8, 8, device="cuda"))
        loss = nn.functional.cross_entropy(scores, torch.tensor([1, 3], device="cuda"))
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    scaler.step(optimizer)
    scaler.update()
