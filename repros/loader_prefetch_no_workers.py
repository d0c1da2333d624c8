# /// script
# [tool.torch-repro]
# title = "DataLoader refuses prefetch_factor=2 when it has no workers"
# source = "https://github.com/rom1504/clip-retrieval/issues/356"
# kind = "change"
# seen-on = "2.1.2"
# cause = """\
#   Without workers, DataLoader accepts only the default prefetch_factor. That default changed \
#   from 2 to None in 2.0, so code that spells out the old one is refused.\
# """
# workaround = "Pass prefetch_factor only when num_workers is above 0."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = ", prefetch_factor=2"
# new = ""
# ///
import torch
from torch.utils.data import DataLoader

torch.set_num_threads(1)
list(DataLoader(torch.arange(6), batch_size=3, num_workers=0, prefetch_factor=2))
