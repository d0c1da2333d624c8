# /// script
# [tool.torch-repro]
# title = "LayerNorm has no float16 kernel on the CPU"
# source = "PyTorch forum: Pytorch1.0 HalfTensor support"
# kind = "limitation"
# seen-on = "1.11.0"
# cause = """\
#   The CPU's layer normalisation has a float16 kernel only from 2.3. Before that a float16 layer \
#   can be built but not called, and the oldest releases fail on a step as basic as view.\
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
