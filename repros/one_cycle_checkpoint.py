# /// script
# [tool.torch-repro]
# title = "The state of a OneCycleLR scheduler drags its optimiser into the checkpoint"
# source = "https://github.com/pytorch/pytorch/issues/42376"
# kind = "bug"
# seen-on = "2.0.1"
# cause = """\
#   The scheduler keeps its annealing function as a bound method, and state_dict includes it. \
#   Pickling that method also saves the scheduler, its optimiser and every parameter.\
# """
# workaround = "Upgrade to 2.1, or leave anneal_func out of the checkpoint."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "cycle.state_dict()"
# new = "{k: v for k, v in cycle.state_dict().items() if k != \"anneal_func\"}"
# ///
import io

import torch

torch.set_num_threads(1)
weight = torch.zeros(100_000, requires_grad=True)
sgd = torch.optim.SGD([weight], lr=0.01, momentum=0.9)
cycle = torch.optim.lr_scheduler.OneCycleLR(sgd, max_lr=0.1, total_steps=20)
stream = io.BytesIO()
torch.save(cycle.state_dict(), stream)
size = len(stream.getvalue())
assert size < 10_000, f"the scheduler's state holds the weights: it takes {size} bytes"
