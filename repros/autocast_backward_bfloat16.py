# /// script
# [tool.torch-repro]
# title = "Backward inside a bfloat16 autocast block fails on index_put"
# source = "https://github.com/pytorch/pytorch/issues/132715"
# kind = "bug"
# error = "RuntimeError: Unexpected floating ScalarType in at::autocast::prioritize"
# expect = "Unexpected floating ScalarType in at::autocast::prioritize"
# seen-on = "2.1.2"
# cause = """\
#   A GPU's backward runs on another thread, which inherits that autocast is on, but not its \
#   dtype. That thread assumes float16, so the rule that picks a common dtype for index_put \
#   rejects the bfloat16 gradient.\
# """
# workaround = "Upgrade to 2.5, or call backward after the autocast block has ended."
# devices = ["cuda"]
# [tool.torch-repro.workaround-edit]
# old = "    loss.backward()"
# new = "loss.backward()"
# ///
import torch

memory = torch.zeros(6, 4, dtype=torch.bfloat16, device="cuda", requires_grad=True)
slots = torch.tensor([1, 5], device="cuda")
update = torch.ones(2, 4, dtype=torch.bfloat16, device="cuda")
with torch.autocast("cuda", dtype=torch.bfloat16):
    loss = memory.index_put((slots,), update).sum()
    loss.backward()
