# /// script
# [tool.torch-repro]
# title = "CPU attention returns NaN under a sliding-window mask"
# source = "https://github.com/pytorch/pytorch/issues/127055"
# kind = "bug"
# seen-on = "2.3.0"
# cause = """\
#   The fused CPU kernel takes the keys in blocks of 512 and keeps a running maximum. When the \
#   mask hides a query's whole first block, that maximum is minus infinity, and subtracting it \
#   from itself gives NaN.\
# """
# workaround = "Upgrade to 2.4.1, or mask with a large finite number."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "float(\"-inf\")"
# new = "-1e9"
# ///
import torch

torch.set_num_threads(1)
torch.manual_seed(0)
length = 600  # must exceed the kernel's 512-key block
position = torch.arange(length)
too_far = (position[:, None] - position[None, :]).abs() > 4
bias = torch.zeros(length, length).masked_fill(too_far, float("-inf"))
tokens = torch.rand(1, 1, length, 8)
out = torch.nn.functional.scaled_dot_product_attention(tokens, tokens, tokens, attn_mask=bias)
assert not torch.isnan(out).any().item(), "windowed attention produced NaN"
