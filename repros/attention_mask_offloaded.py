# /// script
# [tool.torch-repro]
# title = "Backward through masked attention fails under save_on_cpu"
# source = "https://github.com/pytorch/pytorch/issues/134995"
# kind = "bug"
# error = "RuntimeError: attn_bias is not correctly aligned (strideH)"
# expect = "attn_bias is not correctly aligned"
# seen-on = "2.5.1"
# cause = """\
#   The memory-efficient kernel needs a mask with aligned strides, so attention pads the mask and \
#   saves a slice of it. The trip to the CPU and back makes that slice dense, and the backward \
#   rejects its strides.\
# """
# workaround = "Upgrade to 2.14, or pad the sequences to a multiple of 16 tokens."
# devices = ["cuda"]
# [tool.torch-repro.workaround-edit]
# old = "length = 13"
# new = "length = 16"
# ///
import torch

attend = torch.nn.functional.scaled_dot_product_attention
length = 13
tokens = torch.zeros(2, 4, length, 16, device="cuda", requires_grad=True)
mask = torch.zeros(2, 1, length, length, device="cuda")
with torch.autograd.graph.save_on_cpu():
    loss = attend(tokens, tokens, tokens, attn_mask=mask).sum()
loss.backward()
