# /// script
# [tool.torch-repro]
# title = "A float16 Linear layer has no CPU kernel"
# source = "https://github.com/huggingface/transformers/issues/27769"
# kind = "limitation"
# seen-on = "2.1.1"
# cause = """\
#   The CPU's matrix multiplication takes float16 in some releases only. The usual way to meet \
#   this is to load a model in float16 on a machine with no GPU.\
# """
# workaround = "Upgrade to 2.2, or use float32 on the CPU."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = ".half()"
# new = ".float()"
# ///
import torch

torch.set_num_threads(1)
layer = torch.nn.Linear(4, 3).half()
layer(torch.ones(2, 4).half())
