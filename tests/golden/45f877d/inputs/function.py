import torch.io

torch.io.check()
