# /// script
# [tool.torch-repro]
# title = "The CTC loss of an empty batch kills the process"
# source = "https://github.com/pytorch/pytorch/issues/150835"
# kind = "bug"
# error = "Floating point exception (core dumped)"
# expect = "SIGFPE"
# seen-on = "2.6.0"
# cause = """\
#   The CUDA code sizes its grid by dividing the batch by the samples in a block, and caps the \
#   latter at the batch's size. With no samples, that is an integer division by zero on the host. \
#   From 2.8, an empty batch is refused with an error.\
# """
# workaround = "Skip the loss when the batch is empty."
# devices = ["cuda"]
# [tool.torch-repro.workaround-edit]
# old = "loss = criterion(scores, labels, lengths, lengths)"
# new = "loss = criterion(scores, labels, lengths, lengths) if len(lengths) else scores.sum()"
# ///
import torch

criterion = torch.nn.CTCLoss(reduction="sum")
scores = torch.zeros(0, 0, 7, device="cuda")
labels = torch.zeros(0, dtype=torch.int64, device="cuda")
lengths = torch.zeros(0, dtype=torch.int64)
loss = criterion(scores, labels, lengths, lengths)
