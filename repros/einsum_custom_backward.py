# /// script
# [tool.torch-repro]
# title = "einsum in a custom backward fails after autocast"
# source = "PyTorch forum: expected scalar type Float but found Half in deform_conv2d"
# kind = "mistake"
# error = "RuntimeError: expected scalar type Half but found Float"
# seen-on = "1.11.0"
# cause = """\
#   The forward ran under autocast and saved a half-precision weight, while its gradient arrives \
#   in float32. The backward runs outside autocast, where nothing casts the two to one dtype.\
# """
# workaround = """\
#   Cast the saved tensor to the gradient's dtype. The custom_fwd and custom_bwd decorators are \
#   the general remedy.\
# """
# [tool.torch-repro.workaround-edit]
# old = "(grad_output, weight)"
# new = "(grad_output, weight.to(grad_output.dtype))"
# ///
import torch


class Mix(torch.autograd.Function):
    @staticmethod
    def forward(ctx, patches, weight):
        mixed = torch.einsum("ijklmn,ojkl->iomn", (patches, weight))
        ctx.save_for_backward(weight.to(mixed.dtype))
        return mixed.float()

    @staticmethod
    def backward(ctx, grad_output):
        (weight,) = ctx.saved_tensors
        return torch.einsum("iomn,ojkl->ijklmn", (grad_output, weight)), None


on_gpu = torch.cuda.is_available()
device = "cuda" if on_gpu else "cpu"
autocast = torch.cuda.amp.autocast if on_gpu else torch.cpu.amp.autocast
patches = torch.ones(2, 3, 3, 3, 5, 5, device=device, requires_grad=True)
weight = torch.ones(4, 3, 3, 3, device=device)
with autocast():
    mixed = Mix.apply(patches, weight)
mixed.sum().backward()
