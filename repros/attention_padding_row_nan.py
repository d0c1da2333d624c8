# /// script
# [tool.torch-repro]
# title = "scaled_dot_product_attention returns NaN for a fully masked row"
# source = "https://github.com/pytorch/pytorch/issues/103749"
# kind = "bug"
# seen-on = "2.0.1"
# cause = """\
#   A boolean mask sets the hidden scores to minus infinity, so a padding token that may attend to \
#   nothing has no finite score. The softmax of such a row is NaN; later releases return zeros for \
#   it.\
# """
# workaround = "Let padding rows attend to something, and ignore their output."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "attn_mask=allowed)"
# new = "attn_mask=allowed | ~real[:, None])"
# ///
import torch

torch.set_num_threads(1)
torch.manual_seed(0)
real = torch.tensor([True, True, True, False])  # the last token is padding
allowed = real[:, None] & real[None, :]
tokens = torch.rand(1, 2, 4, 8)
out = torch.nn.functional.scaled_dot_product_attention(tokens, tokens, tokens, attn_mask=allowed)
assert not out.isnan().any().item(), "attention gave NaN for a fully masked row"
