import torch.io

torch.io.save("model.txt")
