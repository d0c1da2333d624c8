# /// script
# [tool.torch-repro]
# title = "Attention fails on a batch of more than 65,535 sequences"
# source = "https://github.com/pytorch/pytorch/issues/142228"
# kind = "bug"
# error = "RuntimeError: CUDA error: invalid configuration argument"
# expect = "CUDA error: invalid configuration argument"
# seen-on = "2.5.1"
# cause = """\
#   The memory-efficient attention kernel is launched with one block for each sequence along the \
#   grid's third axis. CUDA allows only 65,535 blocks along it.\
# """
# workaround = """\
#   Upgrade to 2.8, or split the batch into parts of at most 65,535 sequences and concatenate the \
#   results.\
# """
# devices = ["cuda"]
# [tool.torch-repro.workaround-edit]
# old = "attend(windows, windows, windows)"
# new = "torch.cat([attend(part, part, part) for part in windows.split(65_535)])"
# ///
import torch

attend = torch.nn.functional.scaled_dot_product_attention
windows = torch.zeros(70_000, 1, 2, 8, device="cuda")
attend(windows, windows, windows)
