# /// script
# [tool.torch-repro]
# title = "An optimiser shares its momentum with the one whose state it loaded"
# source = "https://github.com/pytorch/pytorch/issues/196083"
# kind = "bug"
# seen-on = "2.1.2"
# cause = """\
#   To save memory, load_state_dict stopped making a deep copy of the state in 2.1. Tensors that \
#   already have the right dtype and device are kept as they are, so a step of either optimiser \
#   changes both.\
# """
# workaround = "Pass load_state_dict a deep copy of the state."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "trial.load_state_dict(main.state_dict())"
# new = "import copy\ntrial.load_state_dict(copy.deepcopy(main.state_dict()))"
# ///
import torch

torch.set_num_threads(1)
weight, spare = torch.zeros(1, requires_grad=True), torch.zeros(1, requires_grad=True)
weight.grad, spare.grad = torch.ones(1), torch.full((1,), 100.0)
main = torch.optim.SGD([weight], lr=1.0, momentum=0.5)
trial = torch.optim.SGD([spare], lr=1.0, momentum=0.5)
main.step()
trial.load_state_dict(main.state_dict())
trial.step()
main.step()
# Two steps with a gradient of 1: the velocity is 1, then 0.5 * 1 + 1.
got, want = weight.item(), -(1.0 + 1.5)
assert got == want, f"another optimiser's step leaked into this one: {got} instead of {want}"
