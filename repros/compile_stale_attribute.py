# /// script
# [tool.torch-repro]
# title = "A compiled module ignores a changed attribute"
# source = "https://github.com/pytorch/pytorch/issues/98928"
# kind = "bug"
# seen-on = "2.0.1"
# cause = """\
#   Dynamo treats a module's plain attributes as constants, and by default does not guard on their \
#   values. After one changes, the code that was compiled for the old value still runs.\
# """
# workaround = "Call torch._dynamo.reset() after changing the attribute."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "model.strength = 3.0\n"
# new = "model.strength = 3.0\ntorch._dynamo.reset()\n"
# ///
import torch

torch.set_num_threads(1)


class Scale(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.strength = 2.0

    def forward(self, x):
        return x * self.strength


model = Scale()
compiled = torch.compile(model, backend="eager")
compiled(torch.ones(1))
model.strength = 3.0
assert compiled(torch.ones(1)).item() == 3.0, "the compiled module kept the attribute's old value"
