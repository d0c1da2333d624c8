# /// script
# [tool.torch-repro]
# title = "TransformerEncoder in eval mode returns a shorter sequence than it was given"
# source = "https://github.com/pytorch/pytorch/issues/97111"
# kind = "bug"
# seen-on = "2.0.1"
# cause = """\
#   In eval mode and without gradients, the encoder strips the padding and works on a nested \
#   tensor. It pads the result only to the longest sequence in the batch, not to the input's \
#   length.\
# """
# workaround = "Build the encoder with enable_nested_tensor=False."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "enable_nested_tensor=True"
# new = "enable_nested_tensor=False"
# ///
import torch

torch.set_num_threads(1)
torch.manual_seed(0)
layer = torch.nn.TransformerEncoderLayer(8, 2, dim_feedforward=16, batch_first=True)
encoder = torch.nn.TransformerEncoder(layer, 1, enable_nested_tensor=True).eval()
tokens = torch.rand(2, 6, 8)
padding = torch.arange(6) >= torch.tensor([[4], [3]])  # no sequence fills all six places
with torch.no_grad():
    out = encoder(tokens, src_key_padding_mask=padding)
assert out.shape == tokens.shape, "the encoder's output is shorter than its input"
