# /// script
# [tool.torch-repro]
# title = "SequentialLR misses the peak rate after a warm-up when the rate is a tensor"
# source = "https://github.com/pytorch/pytorch/issues/162359"
# kind = "bug"
# seen-on = "2.8.0"
# cause = """\
#   SequentialLR makes the optimiser's lr and initial_lr the same tensor, which the schedulers \
#   also hold as their base rate. The warm-up writes its rates in place, and so overwrites the \
#   base of the next scheduler.\
# """
# workaround = "Upgrade to 2.10, or give the optimiser its rate as a float."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "lr=torch.tensor(peak)"
# new = "lr=peak"
# ///
import torch
from torch.optim import lr_scheduler

torch.set_num_threads(1)
peak = 0.5
weight = torch.zeros(2, requires_grad=True)
adam = torch.optim.Adam([weight], lr=torch.tensor(peak))
warm_up = lr_scheduler.LinearLR(adam, start_factor=0.25, total_iters=3)
decay = lr_scheduler.CosineAnnealingLR(adam, T_max=10)
schedule = lr_scheduler.SequentialLR(adam, [warm_up, decay], milestones=[3])
for _ in range(3):
    adam.step()
    schedule.step()
got = float(adam.param_groups[0]["lr"])
assert abs(got - peak) < 1e-6, f"the rate after the warm-up is {got} instead of {peak}"
