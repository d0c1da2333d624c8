# /// script
# [tool.torch-repro]
# title = "ReduceLROnPlateau fails after a parameter group is added"
# source = "https://github.com/pytorch/pytorch/issues/104361"
# kind = "bug"
# seen-on = "2.0.1"
# cause = """\
#   The scheduler builds its list of minimum rates once, with an entry for each group that the \
#   optimiser has then. When it first lowers the rates, it finds no entry for the new group.\
# """
# workaround = "Upgrade to 2.6, or append to the scheduler's min_lrs for each group that you add."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "for loss in"
# new = "plateau.min_lrs.append(0)\nfor loss in"
# ///
import torch

torch.set_num_threads(1)
backbone, head = torch.nn.Linear(4, 4), torch.nn.Linear(4, 1)
sgd = torch.optim.SGD(head.parameters(), lr=0.1)
plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(sgd, patience=0)
sgd.add_param_group({"params": backbone.parameters()})
for loss in (1.0, 2.0):
    plateau.step(loss)
