# /// script
# [tool.torch-repro]
# title = "MultiheadAttention in eval mode treats a float mask as boolean"
# source = "https://github.com/pytorch/pytorch/issues/107084"
# kind = "bug"
# seen-on = "2.0.1"
# cause = """\
#   In eval mode and without gradients, self-attention takes a fast path that converts the mask to \
#   booleans. Every nonzero bias then hides its position, when it should be added to the score.\
# """
# workaround = "Pass a copy of the input as the key, which turns the fast path off."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "attention(tokens, tokens, tokens, attn_mask=bias)"
# new = "attention(tokens, tokens.clone(), tokens, attn_mask=bias)"
# ///
import torch

torch.set_num_threads(1)
torch.manual_seed(0)
attention = torch.nn.MultiheadAttention(8, 2, batch_first=True).eval()
tokens = torch.rand(1, 5, 8)
position = torch.arange(5.0)
bias = -0.5 * (position[:, None] - position[None, :]).abs()
with torch.no_grad():
    _, weights = attention(tokens, tokens, tokens, attn_mask=bias)

projected = tokens[0] @ attention.in_proj_weight.T + attention.in_proj_bias
query, key, _ = projected.view(5, 3, 2, 4).permute(1, 2, 0, 3)
expected = (query @ key.transpose(1, 2) / 2 + bias).softmax(-1).mean(0)
assert torch.allclose(weights[0], expected, atol=1e-4), "the float mask was not added to the scores"
