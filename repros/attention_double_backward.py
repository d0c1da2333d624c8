# /// script
# [tool.torch-repro]
# title = "A second derivative through CPU attention is not implemented"
# source = "https://github.com/pytorch/pytorch/issues/116350"
# kind = "limitation"
# expect = "derivative for aten::_scaled_dot_product_flash_attention"
# seen-on = "2.1.2"
# cause = """\
#   scaled_dot_product_attention picks a fused flash kernel on the CPU, whose backward pass has no \
#   derivative of its own. The math kernel, which 2.0 used, is made of ordinary operators and can \
#   be differentiated twice.\
# """
# workaround = """\
#   Turn the flash kernel off; the switch in torch.backends.cuda also applies to the CPU.\
# """
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "out = "
# new = "with torch.backends.cuda.sdp_kernel(enable_flash=False):\n    out = "
# ///
import torch

torch.set_num_threads(1)
torch.manual_seed(0)
tokens = torch.rand(1, 2, 5, 8, requires_grad=True)
out = torch.nn.functional.scaled_dot_product_attention(tokens, tokens, tokens)
(slope,) = torch.autograd.grad(out.sum(), tokens, create_graph=True)
slope.square().sum().backward()  # a gradient penalty
