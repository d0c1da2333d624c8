# /// script
# [tool.torch-repro]
# title = "masks_to_boxes fails when one mask is empty"
# source = "https://github.com/pytorch/vision/issues/9346"
# kind = "bug"
# seen-on = "2.8.0"
# cause = """\
#   The function takes the minimum and maximum of the coordinates of each mask's set pixels. An \
#   empty mask has none, and min refuses an empty tensor.\
# """
# workaround = "Leave the empty masks out."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "masks_to_boxes(masks)"
# new = "masks_to_boxes(masks[masks.flatten(1).any(1)])"
# ///
import torch
from torchvision.ops import masks_to_boxes

torch.set_num_threads(1)
masks = torch.zeros(2, 5, 5, dtype=torch.bool)
masks[0, 1:3, 2:4] = True
masks_to_boxes(masks)
