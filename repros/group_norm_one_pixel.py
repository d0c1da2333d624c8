# /// script
# [tool.torch-repro]
# title = "GroupNorm's backward fails on a permuted 1x1 feature map"
# source = "https://github.com/pytorch/pytorch/issues/115940"
# kind = "bug"
# seen-on = "2.2.2"
# cause = """\
#   The backward pass checks that the input and its gradient have the same memory format, which it \
#   guesses from their strides. A 1x1 map is both contiguous and channels-last, so the two guesses \
#   can differ.\
# """
# workaround = "Flatten the 1x1 map before the layer, and restore its shape afterwards."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "norm(features)"
# new = "norm(features.flatten(1)).view(4, 8, 1, 1)"
# ///
import torch

torch.set_num_threads(1)
torch.manual_seed(0)
norm = torch.nn.GroupNorm(2, 8)
features = torch.rand(1, 4, 8, 1, requires_grad=True).permute(1, 2, 0, 3)  # 4 x 8 x 1 x 1
upstream = torch.rand(4, 8, 1, 1).to(memory_format=torch.channels_last)
norm(features).backward(upstream)
