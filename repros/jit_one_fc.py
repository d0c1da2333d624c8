# /// script
# [tool.torch-repro]
# title = "Backward through one scripted Linear layer works under autocast"
# source = "PyTorch forum: expected scalar type Half but found Float from fc layers in TorchScript"
# kind = "control"
# expect = "expected scalar type (Half|BFloat16) but found Float"
# cause = """\
#   The reporter saw no failure with one layer. This script checks that, so that the failure with \
#   two is not put down to scripting or autocast alone.\
# """
# workaround = "None is needed."
# ///
"""jit_two_fc.py with one layer, which the report says does not fail."""

import torch
from torch import nn


class Head(torch.jit.ScriptModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.AdaptiveAvgPool2d((1, 1)), nn.Flatten(1), nn.Linear(152, 2))

    @torch.jit.script_method
    def forward(self, features):
        return self.layers(features)


on_gpu = torch.cuda.is_available()
device = "cuda" if on_gpu else "cpu"
autocast = torch.cuda.amp.autocast if on_gpu else torch.cpu.amp.autocast
scaler = torch.cuda.amp.GradScaler(enabled=on_gpu)
model = Head().to(device)
optimizer = torch.optim.Adam(model.parameters())
features = torch.zeros(6, 152, 128, 480, device=device)
target = torch.ones(6, 2, device=device)

# TorchScript profiles the first step, and only then writes its own backward.
for _ in range(4):
    optimizer.zero_grad()
    with autocast():
        loss = nn.functional.mse_loss(model(features), target)
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
