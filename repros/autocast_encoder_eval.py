# /// script
# [tool.torch-repro]
# title = "TransformerEncoderLayer in eval mode fails under CPU autocast"
# source = "https://github.com/pytorch/pytorch/issues/132613"
# kind = "bug"
# seen-on = "2.4.0"
# cause = """\
#   In eval mode and without gradients, the layer takes a fused fast path, since its check for \
#   autocast looks at CUDA only. CPU autocast casts only some of that path's steps, so a matrix \
#   product gets both bfloat16 and float32.\
# """
# workaround = "Upgrade to 2.6, or run the layer in float32, outside autocast."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "    block(embed(tokens))"
# new = "    hidden = embed(tokens)\nwith torch.no_grad():\n    block(hidden.float())"
# ///
import torch

torch.set_num_threads(1)
torch.manual_seed(0)
embed = torch.nn.Linear(4, 8)
block = torch.nn.TransformerEncoderLayer(8, 2, dim_feedforward=16, batch_first=True)
block.eval()
tokens = torch.rand(2, 3, 4)
with torch.no_grad(), torch.autocast("cpu", dtype=torch.bfloat16):
    block(embed(tokens))
