# /// script
# [tool.torch-repro]
# title = "BatchNorm gives NaN gradients for a float16 channels-last input"
# source = "https://github.com/pytorch/pytorch/issues/147303"
# kind = "bug"
# seen-on = "2.6.0"
# cause = """\
#   When the input and the incoming gradient differ in memory format, the CPU backward pass takes \
#   a fallback that sums each channel's gradient in float16. For large images that sum overflows.\
# """
# workaround = "Give the input the memory format of its gradient, here the contiguous one."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "contiguous(memory_format=torch.channels_last)"
# new = "contiguous()"
# ///
import torch

torch.set_num_threads(1)
torch.manual_seed(0)
images = torch.rand(4, 3, 224, 224)
upstream = torch.rand(4, 3, 224, 224)  # each channel sums to more than float16 can hold


def input_gradient(batch):
    batch.requires_grad_()
    torch.nn.BatchNorm2d(3)(batch).backward(upstream.to(batch.dtype))
    return batch.grad.float()


found = input_gradient(images.half().contiguous(memory_format=torch.channels_last))
expected = input_gradient(images)
assert torch.allclose(found, expected, atol=0.02), "BatchNorm's float16 gradient is wrong"
