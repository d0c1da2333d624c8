# /// script
# [tool.torch-repro]
# title = "A no_grad call inside autocast detaches later calls"
# source = "https://github.com/pytorch/pytorch/issues/112583"
# kind = "bug"
# seen-on = "2.1.0"
# cause = """\
#   Autocast caches the cast copy of each weight until its block ends. A copy made under no_grad \
#   has no graph, and the next call reuses it.\
# """
# workaround = "Upgrade to 2.11, or clear the cache after the no_grad block."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "    tracked ="
# new = "    torch.clear_autocast_cache()\n    tracked ="
# ///
import torch

torch.set_num_threads(1)
layer = torch.nn.Linear(4, 3)
batch = torch.ones(2, 4)
with torch.autocast("cpu", dtype=torch.bfloat16):
    with torch.no_grad():
        layer(batch)
    tracked = layer(batch)
assert tracked.requires_grad, "autocast cache dropped the autograd graph"
