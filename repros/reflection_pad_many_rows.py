# /// script
# [tool.torch-repro]
# title = "One-dimensional reflection padding fails on more than 65,535 rows"
# source = "https://github.com/pytorch/pytorch/issues/139333"
# kind = "bug"
# error = "RuntimeError: CUDA error: invalid configuration argument"
# expect = "CUDA error: invalid configuration argument"
# seen-on = "2.4.0"
# cause = """\
#   The kernel's launch gives each channel and each sample a block of its own, along the grid's \
#   second and third axes. CUDA allows only 65,535 blocks along those. 1.13 raises nothing, \
#   because it drops the errors of launches, and so it returns an uncomputed tensor.\
# """
# workaround = """\
#   Upgrade to 2.10, or pad at most 65,535 channels and samples at a time and concatenate the \
#   results.\
# """
# devices = ["cuda"]
# [tool.torch-repro.workaround-edit]
# old = "pad(clips)"
# new = "torch.cat([pad(part) for part in clips.split(65_535, dim=1)], dim=1)"
# ///
import torch

pad = torch.nn.ReflectionPad1d(2)
clips = torch.zeros(1, 70_000, 4, device="cuda")
pad(clips)
