# /// script
# [tool.torch-repro]
# title = "LayerNorm is left on the CPU while its input is on the GPU"
# source = "PyTorch forum: Pytorch1.0 HalfTensor support"
# kind = "mistake"
# error = """\
#   RuntimeError: Expected object of backend CPU but got backend CUDA for argument #3 'tensor1'\
# """
# expect = """\
#   Expected object of (backend|device type) [a-zA-Z]+ but got|illegal memory access\
#   |Expected all tensors to be on the same device\
# """
# cause = """\
#   A new layer keeps its weight and bias on the CPU until it is moved. PyTorch does not copy them \
#   to the input's device. From 1.9 the host code checks that; before, the kernel was given the \
#   CPU's addresses.\
# """
# workaround = "Move the layer to the input's device."
# devices = ["cuda"]
# [tool.torch-repro.workaround-edit]
# old = "norm(features)"
# new = "norm.to(features.device)(features)"
# ///
import torch

norm = torch.nn.LayerNorm(4)
features = torch.rand(2, 4, device="cuda")
norm(features)
