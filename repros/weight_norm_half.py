# /// script
# [tool.torch-repro]
# title = "weight_norm fails on a float16 layer on the CPU"
# source = "https://github.com/pytorch/pytorch/issues/80599"
# kind = "bug"
# seen-on = "1.12.0"
# cause = """\
#   Release 1.12.0 moved weight_norm to a fused CPU kernel that has no float16 version. \
#   Registering the hook runs that kernel at once, even if the layer is bound for a GPU.\
# """
# workaround = "Upgrade to 1.12.1, or apply weight_norm before the cast to float16."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = ".half()\ntorch.nn.utils.weight_norm(layer)"
# new = "\ntorch.nn.utils.weight_norm(layer).half()"
# ///
import torch

torch.set_num_threads(1)
layer = torch.nn.Linear(4, 3).half()
torch.nn.utils.weight_norm(layer)
