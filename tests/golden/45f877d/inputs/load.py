import torch.io

torch.io.load("model.txt")
