# /// script
# [tool.torch-repro]
# title = "Backward cannot add float16 gradients on the CPU"
# source = "PyTorch forum: Pytorch1.0 HalfTensor support"
# kind = "limitation"
# error = "RuntimeError: \"add\" not implemented for 'torch.HalfTensor'"
# seen-on = "1.0.0"
# cause = """\
#   A tensor that is used twice gets two gradients, which autograd adds in the tensor's own dtype. \
#   Early releases could store float16 on the CPU, but not add it.\
# """
# workaround = "Upgrade, or keep tensors on the CPU in float32."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = ".half()"
# new = ".float()"
# ///
import torch

weight = torch.ones(3).half().requires_grad_()
loss = weight.float().sum() + weight.float().mean()  # two uses, so two gradients to add
loss.backward()
