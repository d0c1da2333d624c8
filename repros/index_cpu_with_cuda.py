# /// script
# [tool.torch-repro]
# title = "A CPU tensor can no longer be indexed by a GPU tensor"
# source = "https://github.com/pytorch/pytorch/issues/90194"
# kind = "change"
# error = """\
#   RuntimeError: indices should be either on cpu or on the same device as the indexed tensor \
#   (cpu)\
# """
# expect = "indices should be either on cpu or on the same device"
# seen-on = "1.13.0"
# cause = """\
#   Up to 1.12, indexing copied the indices to the device of the indexed tensor, wherever they \
#   were. 1.13 added a check, on purpose, that they are on that device or on the CPU.\
# """
# workaround = "Move the indices to the CPU, or the indexed tensor to the GPU."
# devices = ["cuda"]
# [tool.torch-repro.workaround-edit]
# old = "noise_levels[steps]"
# new = "noise_levels[steps.cpu()]"
# ///
import torch

noise_levels = torch.linspace(0, 1, 10)
steps = torch.tensor([2, 7], device="cuda")
noise_levels[steps]
