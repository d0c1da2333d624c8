# /// script
# [tool.torch-repro]
# title = "convert_bounding_box_format does nothing when the formats are strings"
# source = "https://github.com/pytorch/vision/issues/8258"
# kind = "bug"
# seen-on = "2.1.2"
# cause = """\
#   The function compares its formats with the members of an enum, which no string equals. It \
#   finds no conversion to apply, and returns the coordinates unchanged.\
# """
# workaround = "Use torchvision.ops.box_convert, which takes strings."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "functional.convert_bounding_box_format(boxes, \"XYWH\", \"XYXY\")"
# new = "torchvision.ops.box_convert(boxes, \"xywh\", \"xyxy\")"
# ///
import torch
import torchvision.transforms.v2

torch.set_num_threads(1)
functional = torchvision.transforms.v2.functional
left, top, width, height = 10.0, 20.0, 4.0, 6.0
boxes = torch.tensor([[left, top, width, height]])
got = functional.convert_bounding_box_format(boxes, "XYWH", "XYXY")[0].tolist()
want = [left, top, left + width, top + height]
assert got == want, f"the box was not converted: {got} instead of {want}"
