# /// script
# [tool.torch-repro]
# expect-output = "^1.3.0"
# repeat = 2
# ///
import torch
import torchvision

print(torch.__version__, torchvision.__version__)
