# /// script
# [tool.torch-repro]
# title = "Reflection padding has no float16 kernel on the CPU"
# source = "https://github.com/pytorch/pytorch/issues/82212"
# kind = "limitation"
# seen-on = "2.5.1"
# cause = """\
#   The CPU kernel for reflection padding was not built for float16, although the CUDA one was. A \
#   half-precision image model that runs on a GPU therefore fails on the CPU.\
# """
# workaround = "Upgrade to 2.6, or pad in float32 and cast the result back."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "pad(image)"
# new = "pad(image.float()).half()"
# ///
import torch

torch.set_num_threads(1)
pad = torch.nn.ReflectionPad2d(1)
image = torch.ones(1, 3, 4, 4, dtype=torch.float16)
pad(image)
