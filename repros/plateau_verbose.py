# /// script
# [tool.torch-repro]
# title = "ReduceLROnPlateau no longer takes verbose"
# source = "https://github.com/opengeos/geoai/issues/182"
# kind = "change"
# expect = "unexpected keyword argument 'verbose'"
# seen-on = "2.8.0"
# cause = """\
#   The schedulers' verbose argument was deprecated in 2.2, and removed in 2.7. Code that still \
#   passes it fails when it builds the scheduler.\
# """
# workaround = "Leave the argument out, and print get_last_lr() to follow the rate."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = ", verbose=True"
# new = ""
# ///
import torch

torch.set_num_threads(1)
weight = torch.zeros(2, requires_grad=True)
adam = torch.optim.Adam([weight])
torch.optim.lr_scheduler.ReduceLROnPlateau(adam, patience=2, verbose=True)
