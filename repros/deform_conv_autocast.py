# /// script
# [tool.torch-repro]
# title = "DeformConv2d fails under CPU autocast"
# source = "PyTorch forum: expected scalar type Float but found Half in deform_conv2d"
# kind = "limitation"
# seen-on = "1.11.0"
# cause = """\
#   Under autocast, the convolution that makes the offsets returns half precision, while the input \
#   stays float32. torchvision has had an autocast rule for the operator since 0.9, but for CUDA \
#   only.\
# """
# workaround = "Cast the offsets back to float32."
# [tool.torch-repro.workaround-edit]
# old = "offsets(images))"
# new = "offsets(images).float())"
# ///
import torch
import torchvision

on_gpu = torch.cuda.is_available()
device = "cuda" if on_gpu else "cpu"
autocast = torch.cuda.amp.autocast if on_gpu else torch.cpu.amp.autocast
offsets = torch.nn.Conv2d(3, 18, 3).to(device)
deform = torchvision.ops.DeformConv2d(3, 64, 3).to(device)
images = torch.ones(1, 3, 9, 9, device=device)
with autocast():
    deform(images, offsets(images))
