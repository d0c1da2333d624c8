# /// script
# [tool.torch-repro]
# title = "deform_conv2d fails under apex O1"
# source = "PyTorch forum: expected scalar type Float but found Half in deform_conv2d"
# kind = "mistake"
# error = "RuntimeError: expected scalar type Float but found Half"
# expect = "expected scalar type [a-zA-Z:]*Float but found Half"
# seen-on = "1.11.0"
# cause = """\
#   apex O1 casts only the functions on its lists, which hold convolutions but no torchvision \
#   operator. So deform_conv2d gets float16 offsets from a convolution, beside its own float32 \
#   input and weight.\
# """
# workaround = """\
#   Register the operator as a float32 function before amp.initialize, or move from apex to native \
#   autocast.\
# """
# devices = ["cuda"]
# [tool.torch-repro.workaround-edit]
# old = "model, optimizer = amp"
# new = "amp.register_float_function(ops, \"deform_conv2d\")\nmodel, optimizer = amp"
# ///
import torch
from apex import amp
from torch import nn
from torchvision import ops


class Deformable(nn.Module):
    def __init__(self):
        super().__init__()
        self.offsets = nn.Conv2d(3, 18, 3)
        self.weight = nn.Parameter(torch.ones(64, 3, 3, 3))

    def forward(self, images):
        return ops.deform_conv2d(images, self.offsets(images), self.weight)


model = Deformable().cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
model, optimizer = amp.initialize(model, optimizer, opt_level="O1")
loss = nn.DataParallel(model)(torch.ones(2, 3, 9, 9, device="cuda")).mean()
with amp.scale_loss(loss, optimizer) as scaled:
    scaled.backward()
