# /// script
# [tool.torch-repro]
# title = "Adding tensors of two dtypes ignores a transpose"
# source = "https://github.com/pytorch/pytorch/issues/28747"
# kind = "bug"
# seen-on = "1.3.0"
# cause = """\
#   Type promotion, new in 1.3.0, copies the integer tensor to a float one. The copy is then read \
#   with strides that are not its own, so elements come in the wrong order.\
# """
# workaround = "Upgrade to 1.3.1, or cast before adding."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "(counts + "
# new = "(counts.float() + "
# ///
import torch

torch.set_num_threads(1)
counts = torch.arange(9).reshape(3, 3).t()
got = (counts + torch.full((3, 3), 0.5)).tolist()
want = [[value + 0.5 for value in row] for row in counts.tolist()]
assert got == want, f"mixed-dtype add ignored strides: {got}"
