# /// script
# [tool.torch-repro]
# title = "deform_conv2d is given float16 offsets"
# source = "PyTorch forum: expected scalar type Float but found Half in deform_conv2d"
# kind = "mistake"
# error = "RuntimeError: expected scalar type Float but found Half"
# seen-on = "1.11.0"
# cause = """\
#   The operator picks its kernel by the input's dtype, and reads every other tensor as that \
#   dtype. It promotes nothing, so float16 offsets beside a float32 input are refused.\
# """
# workaround = "Cast the offsets to the input's dtype."
# [tool.torch-repro.workaround-edit]
# old = "(images, offsets, weight)"
# new = "(images, offsets.to(images.dtype), weight)"
# ///
"""The dtypes that apex O1 hands to the operator, without apex or a GPU."""

import torch
from torchvision.ops import deform_conv2d

device = "cuda" if torch.cuda.is_available() else "cpu"
images = torch.ones(1, 3, 9, 9, device=device)
weight = torch.ones(64, 3, 3, 3, device=device)
offsets = torch.zeros(1, 18, 7, 7, device=device).half()
deform_conv2d(images, offsets, weight)
