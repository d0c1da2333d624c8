# /// script
# [tool.torch-repro]
# title = "A float16 input to a float32 convolution"
# source = "PyTorch forum: Input type (c10::Half) and bias type (float) should be the same"
# kind = "mistake"
# error = "RuntimeError: Input type (c10::Half) and bias type (float) should be the same"
# seen-on = "2.1.0"
# cause = """\
#   Outside autocast, a convolution needs its input, weight and bias to have one dtype. The input \
#   here is float16 while the layer is still float32.\
# """
# workaround = """\
#   Cast the input to the layer's dtype. For mixed precision, keep the layer in float32 and call \
#   it under autocast.\
# """
# [tool.torch-repro.workaround-edit]
# old = "conv(images)"
# new = "conv(images.to(conv.weight.dtype))"
# ///
import torch

device = "cuda" if torch.cuda.is_available() else "cpu"
conv = torch.nn.Conv2d(3, 8, 3).to(device)
images = torch.ones(1, 3, 9, 9, device=device).half()
conv(images)
