# /// script
# [tool.torch-repro]
# title = "max_pool1d crashes on a transposed input"
# source = "https://github.com/pytorch/pytorch/issues/47054"
# kind = "bug"
# expect = "SIGSEGV"
# seen-on = "1.7.0"
# cause = """\
#   The kernel makes a contiguous copy of its input, and keeps a pointer into it after the copy is \
#   freed. Reading there crashes if the memory went back to the system.\
# """
# workaround = "Upgrade to 1.7.1, or pass a contiguous tensor."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "max_pool1d(batch,"
# new = "max_pool1d(batch.contiguous(),"
# ///
import torch

torch.set_num_threads(1)
# 8 MB on purpose: the kernel reads a freed copy, which faults only if it was unmapped.
batch = torch.ones(64, 4096, 8).transpose(1, 2)
torch.nn.functional.max_pool1d(batch, kernel_size=2)
