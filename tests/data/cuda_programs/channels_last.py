import torch
from torch import nn

model = nn.Sequential(nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(2))
model = model.to("cuda", memory_format=torch.channels_last)
images = torch.ones(2, 8, 9, 9, device="cuda").to(memory_format=torch.channels_last)
with torch.cuda.amp.autocast():
    model(images).sum().backward()
assert model.eval()(images).is_contiguous(memory_format=torch.channels_last)
