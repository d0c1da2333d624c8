# /// script
# [tool.torch-repro]
# title = "Backward through two scripted Linear layers fails under autocast"
# source = "PyTorch forum: expected scalar type Half but found Float from fc layers in TorchScript"
# kind = "bug"
# error = "RuntimeError: expected scalar type Half but found Float"
# expect = "(?s)TorchScript interpreter.*expected scalar type (Half|BFloat16) but found Float"
# seen-on = "1.11.0"
# cause = """\
#   Autocast casts inside each call, where TorchScript's autodiff cannot see it, so the backward \
#   that it writes multiplies a half-precision gradient by a float32 weight. On a GPU, that \
#   began in 1.9. From 1.12, a pass that makes those casts explicit is on by default.\
# """
# workaround = """\
#   Upgrade to 1.12, or turn the graph executor's optimisations off before the first step.\
# """
# [tool.torch-repro.workaround-edit]
# old = "model = Head()"
# new = "torch._C._set_graph_executor_optimize(False)\nmodel = Head()"
# ///
"""float16 with a GradScaler on a GPU, as reported; bfloat16 on the CPU."""

import torch
from torch import nn


class Head(torch.jit.ScriptModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.AdaptiveAvgPool2d((1, 1)), nn.Flatten(1), nn.Linear(152, 32), nn.Linear(32, 2)
        )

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
