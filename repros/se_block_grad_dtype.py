# /// script
# [tool.torch-repro]
# title = "A float32 gradient is assigned to a float16 parameter"
# source = "PyTorch forum: Gradient and the tensor dtype inconsistencies"
# kind = "mistake"
# error = """\
#   RuntimeError: attempting to assign a gradient with dtype 'float' to a tensor with dtype \
#   'struct c10::Half'\
# """
# expect = "assign a gradient with dtype 'float'|assigned grad has data of a different type"
# seen-on = "2.1.0"
# cause = """\
#   Module.to changes a block's parameters for good, so after one float16 call they stay float16. \
#   The training loop then hands them float32 gradients, and by default a gradient must have its \
#   parameter's dtype.\
# """
# workaround = """\
#   Cast each piece to its parameter's dtype. Better still, leave the block in float32 and use \
#   autocast.\
# """
# [tool.torch-repro.workaround-edit]
# old = "grad.reshape(param.shape)"
# new = "grad.reshape(param.shape).to(param.dtype)"
# ///
import torch
from torch import nn


class SqueezeExcite(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            nn.Conv2d(channels, channels // 4, 1, bias=False),
            nn.ReLU(),
            nn.Conv2d(channels // 4, channels, 1, bias=False),
            nn.Sigmoid(),
        )

    def forward(self, features):
        return features * self.gate(features)


device = "cuda" if torch.cuda.is_available() else "cpu"
block = SqueezeExcite(8).to(device)
features = torch.rand(2, 8, 4, 4, device=device)
if device == "cuda":
    block.to(torch.float16)(features.half()).float().mean().backward()
else:  # older releases have no float16 CPU kernels, so the cast comes after the step
    block(features).mean().backward()
    block.to(torch.float16)

# The training loop gathers every gradient in one float32 vector, and hands the pieces back.
params = list(block.parameters())
flat = torch.cat([param.grad.float().flatten() for param in params])
for param, grad in zip(params, flat.split([param.numel() for param in params])):
    param.grad = grad.reshape(param.shape)
