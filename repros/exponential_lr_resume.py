# /// script
# [tool.torch-repro]
# title = "Resuming ExponentialLR decays the rate once too often"
# source = "https://github.com/pytorch/pytorch/issues/102261"
# kind = "bug"
# seen-on = "2.0.1"
# cause = """\
#   A scheduler takes one step when it is built, and ExponentialLR steps by multiplying the \
#   optimiser's current rate. A restored rate already includes that epoch's decay, so it gets it \
#   twice.\
# """
# workaround = """\
#   Upgrade to 2.8, or build the scheduler first and load the optimiser's state after it.\
# """
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "last_epoch=epochs - 1)"
# new = "last_epoch=epochs - 1)\nresumed.load_state_dict(first.state_dict())"
# ///
import torch
from torch.optim.lr_scheduler import ExponentialLR

torch.set_num_threads(1)
epochs, gamma = 3, 0.5
weight = torch.zeros(2, requires_grad=True)
first = torch.optim.SGD([weight], lr=1.0)
schedule = ExponentialLR(first, gamma)
for _ in range(epochs):
    first.step()
    schedule.step()
resumed = torch.optim.SGD([weight], lr=1.0)
resumed.load_state_dict(first.state_dict())
ExponentialLR(resumed, gamma, last_epoch=epochs - 1)
got, want = resumed.param_groups[0]["lr"], gamma**epochs
assert got == want, f"the resumed rate is {got} instead of {want}"
