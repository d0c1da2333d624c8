# /// script
# [tool.torch-repro]
# title = "torch.export.save fails on a true division of dynamic sizes"
# source = "https://github.com/pytorch/pytorch/issues/136113"
# kind = "bug"
# expect = "Failed serializing node truediv"
# seen-on = "2.5.1"
# cause = """\
#   Dividing one dynamic size by another with / puts a symbolic float into the graph. The \
#   serialiser knows only operators on symbolic integers and booleans, so the program exports but \
#   cannot be saved.\
# """
# workaround = "Upgrade to 2.6, or multiply and divide the tensor by each size in turn."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "x * (x.shape[0] / x.shape[1])"
# new = "x * x.shape[0] / x.shape[1]"
# ///
import io

import torch

torch.set_num_threads(1)


class Halve(torch.nn.Module):
    def forward(self, x):
        return x * (x.shape[0] / x.shape[1])


sizes = {0: torch.export.Dim("rows"), 1: torch.export.Dim("columns")}
program = torch.export.export(Halve(), (torch.ones(4, 6),), dynamic_shapes={"x": sizes})
torch.export.save(program, io.BytesIO())
