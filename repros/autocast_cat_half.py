# /// script
# [tool.torch-repro]
# title = "cat of float16 tensors fails under bfloat16 CPU autocast"
# source = "https://github.com/pytorch/pytorch/issues/100932"
# kind = "bug"
# seen-on = "2.0.0"
# cause = """\
#   CPU autocast promotes the inputs of cat to their widest dtype. Its rule knows float32 and the \
#   autocast dtype, and raises for the other half-precision type.\
# """
# workaround = "Cast the tensors to float32 first."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "[piece, piece]"
# new = "[piece.float(), piece.float()]"
# ///
import torch

torch.set_num_threads(1)
piece = torch.ones(3).half()
with torch.autocast("cpu", dtype=torch.bfloat16):
    torch.cat([piece, piece])
