# /// script
# [tool.torch-repro]
# title = "PReLU fails under CPU autocast"
# source = "https://github.com/pytorch/pytorch/issues/95365"
# kind = "bug"
# seen-on = "2.0.1"
# cause = """\
#   prelu stopped casting its weight to the dtype of its input, and CPU autocast had no rule for \
#   it. It gets bfloat16 from the layer before it, while its own weight is float32.\
# """
# workaround = "Cast the input of PReLU to float32."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "activation(hidden)"
# new = "activation(hidden.float())"
# ///
import torch

torch.set_num_threads(1)
layer = torch.nn.Linear(4, 6)
activation = torch.nn.PReLU()
with torch.autocast("cpu", dtype=torch.bfloat16):
    hidden = layer(torch.ones(3, 4))
    activation(hidden)
