import os

import torch
from torch import distributed

distributed.init_process_group("nccl", f"file://{os.getcwd()}/ranks", rank=0, world_size=1)
distributed.all_reduce(torch.ones(2, device="cuda"))
