# /// script
# [tool.torch-repro]
# title = "Resize gives other values for a tensor, since it antialiases by default"
# source = "https://github.com/pytorch/vision/issues/7093"
# kind = "change"
# seen-on = "2.2.2"
# cause = """\
#   torchvision 0.17 changed the default of antialias to True, so that tensors are resized as PIL \
#   images are. A model that was trained on tensors shrunk by an older release now gets smoother \
#   inputs.\
# """
# workaround = "Pass antialias=False to keep the old values."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "Resize((2, 2))"
# new = "Resize((2, 2), antialias=False)"
# ///
import torch
from torchvision import transforms

torch.set_num_threads(1)
image = torch.zeros(1, 6, 6)
image[0, 1, 1] = 1.0
got = transforms.Resize((2, 2))(image)
# Shrinking by 3, plain bilinear sampling lands on the centre of each 3 x 3 block.
want = image[:, 1::3, 1::3]
gap = (got - want).abs().max().item()
assert gap < 1e-5, f"Resize differs from plain bilinear sampling by {gap:.2f}"
