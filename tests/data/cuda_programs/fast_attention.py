import torch

for dtype in (torch.float16, torch.bfloat16, torch.float32):
    heads = torch.ones(2, 4, 128, 64, device="cuda", dtype=dtype, requires_grad=True)
    attended = torch.nn.functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
    attended.sum().backward()
