# /// script
# [tool.torch-repro]
# title = "Resizing a Mask ignores NEAREST_EXACT"
# source = "https://github.com/pytorch/vision/issues/9188"
# kind = "bug"
# seen-on = "2.8.0"
# cause = """\
#   The kernel that resizes a Mask always uses NEAREST, whichever mode was asked for. That mode \
#   picks other pixels, so the labels shift against an image that was resized with NEAREST_EXACT.\
# """
# workaround = "Resize the mask as a plain tensor, and wrap the result."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "shrink(tv_tensors.Mask(labels))"
# new = "tv_tensors.Mask(shrink(labels))"
# ///
import torch
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2

torch.set_num_threads(1)
labels = torch.arange(36, dtype=torch.uint8).reshape(1, 6, 6)
shrink = v2.Resize((2, 2), interpolation=InterpolationMode.NEAREST_EXACT)
got = shrink(tv_tensors.Mask(labels)).tolist()
# The nearest pixel is the centre of each 3 x 3 block.
want = labels[:, 1::3, 1::3].tolist()
assert got == want, f"the mask took the wrong pixels: {got} instead of {want}"
