# /// script
# [tool.torch-repro]
# title = "LayerNorm has no float16 kernel on the CPU"
# source = "PyTorch forum: Pytorch1.0 HalfTensor support"
# kind = "limitation"
# seen-on = "1.0.0"
# cause = """\
#   CPU kernels gained float16 one at a time, and layer normalisation came late. Until then a \
#   float16 layer could be built, but not called.\
# """
# workaround = "Upgrade, or normalise in float32 and cast the result."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "norm(features)"
# new = "norm.float()(features.float()).half()"
# ///
import torch

norm = torch.nn.LayerNorm(4).half()
features = torch.rand(2, 4).half()
norm(features)
