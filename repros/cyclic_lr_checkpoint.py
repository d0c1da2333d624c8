# /// script
# [tool.torch-repro]
# title = "The state of a CyclicLR scheduler cannot be pickled"
# source = "https://github.com/pytorch/pytorch/issues/88684"
# kind = "bug"
# seen-on = "1.13.0"
# cause = """\
#   The scheduler holds its scale function through a weak reference, to avoid a reference cycle. \
#   state_dict includes that reference, and pickle cannot save one.\
# """
# workaround = "Upgrade to 2.0, or leave that entry out of the checkpoint."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "cycle.state_dict()"
# new = "{k: v for k, v in cycle.state_dict().items() if k != \"_scale_fn_ref\"}"
# ///
import pickle

import torch

torch.set_num_threads(1)
weight = torch.zeros(2, requires_grad=True)
sgd = torch.optim.SGD([weight], lr=0.01, momentum=0.9)
cycle = torch.optim.lr_scheduler.CyclicLR(sgd, base_lr=0.01, max_lr=0.05)
pickle.dumps(cycle.state_dict())
