# /// script
# [tool.torch-repro]
# title = "CPU autocast raises an error for dtype=float32"
# source = "https://github.com/pytorch/pytorch/issues/100565"
# kind = "bug"
# seen-on = "2.0.1"
# cause = """\
#   Given a dtype that it does not support, CPU autocast warns and disables itself. On entering \
#   the block it still sets that dtype, and the setter accepts only bfloat16.\
# """
# workaround = "To run in float32, pass enabled=False and no dtype."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "dtype=torch.float32"
# new = "enabled=False"
# ///
import torch

torch.set_num_threads(1)
layer = torch.nn.Linear(4, 2)
with torch.autocast("cpu", dtype=torch.float32):
    layer(torch.ones(3, 4))
