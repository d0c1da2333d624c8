import os

import torch

os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "max_split_size_mb:64"
if torch.__version__ >= "2.1":
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
torch.ones(3, device="cuda")
