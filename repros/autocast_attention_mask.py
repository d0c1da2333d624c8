# /// script
# [tool.torch-repro]
# title = "MultiheadAttention refuses a float32 mask under CPU autocast"
# source = "https://github.com/pytorch/pytorch/issues/99012"
# kind = "bug"
# seen-on = "2.0.1"
# cause = """\
#   CPU autocast makes the projected query bfloat16, but has no rule for \
#   scaled_dot_product_attention, so the mask stays float32. That operator requires a mask that is \
#   boolean or has the query's dtype.\
# """
# workaround = "Cast the mask to bfloat16."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "attn_mask=future,"
# new = "attn_mask=future.bfloat16(),"
# ///
import torch

torch.set_num_threads(1)
attention = torch.nn.MultiheadAttention(8, 2)
tokens = torch.ones(5, 1, 8)
future = torch.full((5, 5), float("-inf")).triu(1)
with torch.autocast("cpu", dtype=torch.bfloat16):
    attention(tokens, tokens, tokens, attn_mask=future, need_weights=False)
