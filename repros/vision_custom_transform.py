# /// script
# [tool.torch-repro]
# title = "A custom v2 transform raises NotImplementedError"
# source = "https://github.com/lyuwenyu/RT-DETR/pull/584"
# kind = "change"
# seen-on = "2.6.0"
# cause = """\
#   torchvision 0.21 made the hook of v2 transforms public, and renamed it from _transform to \
#   transform. A subclass that overrides only the old name reaches the base class's stub.\
# """
# workaround = "Define the method as both _transform and transform."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "return 1 - image"
# new = "return 1 - image\n\n    transform = _transform"
# ///
import torch
from torchvision.transforms import v2


class Negative(v2.Transform):
    def _transform(self, image, params):
        return 1 - image


torch.set_num_threads(1)
Negative()(torch.zeros(3, 4, 4))
