import torch

try:
    torch.empty(2**42, device="cuda")
except RuntimeError as error:
    if "out of memory" not in str(error):
        raise
