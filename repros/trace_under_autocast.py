# /// script
# [tool.torch-repro]
# title = "torch.jit.trace fails under CPU autocast"
# source = "https://github.com/pytorch/pytorch/issues/50231"
# kind = "bug"
# seen-on = "2.0.0"
# cause = """\
#   Autocast caches the bfloat16 copy of each weight that the first trace makes. When jit.trace \
#   traces again to check its result, it takes that copy for a constant, and refuses it because it \
#   requires a gradient.\
# """
# workaround = "Turn autocast's cache off while tracing."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "dtype=torch.bfloat16)"
# new = "dtype=torch.bfloat16, cache_enabled=False)"
# ///
import torch

torch.set_num_threads(1)
net = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.ReLU())
with torch.autocast("cpu", dtype=torch.bfloat16):
    torch.jit.trace(net, torch.ones(2, 4))
