import torch
from torch import nn

layers = {
    nn.Conv1d(4, 4, 3, dilation=2): (2, 4, 9),
    nn.Conv2d(4, 4, 3, groups=4): (2, 4, 9, 9),
    nn.Conv3d(4, 2, 3): (2, 4, 5, 5, 5),
    nn.ConvTranspose3d(4, 2, 3): (2, 4, 5, 5, 5),
    nn.BatchNorm3d(4): (2, 4, 5, 5, 5),
    nn.InstanceNorm2d(4, affine=True): (2, 4, 9, 9),
}
torch.backends.cudnn.deterministic = True
for layer, shape in layers.items():
    for dtype in (torch.float16, torch.float64):
        signal = torch.ones(shape, device="cuda", dtype=dtype, requires_grad=True)
        layer.to("cuda", dtype)(signal).sum().backward()
