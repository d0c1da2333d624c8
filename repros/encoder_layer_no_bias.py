# /// script
# [tool.torch-repro]
# title = "TransformerEncoderLayer without biases fails in eval mode"
# source = "https://github.com/pytorch/pytorch/issues/116385"
# kind = "bug"
# seen-on = "2.1.0"
# cause = """\
#   Before it takes its fast path, the layer checks the device of each weight and bias. With \
#   bias=False, the biases are None.\
# """
# workaround = "Upgrade to 2.3, or keep the layer in training mode with its dropout at zero."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "bias=False)\nblock.eval()"
# new = "bias=False, dropout=0)"
# ///
import torch

torch.set_num_threads(1)
block = torch.nn.TransformerEncoderLayer(8, 2, dim_feedforward=16, batch_first=True, bias=False)
block.eval()
with torch.no_grad():
    block(torch.ones(1, 3, 8))
