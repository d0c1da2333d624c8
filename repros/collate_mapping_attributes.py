# /// script
# [tool.torch-repro]
# title = "DataLoader resets the attributes of samples that subclass dict"
# source = "https://github.com/pytorch/pytorch/pull/120553"
# kind = "bug"
# seen-on = "2.2.2"
# cause = """\
#   default_collate builds a batch by calling the sample's class with the collated items alone. \
#   Any other attribute goes back to the constructor's default.\
# """
# workaround = "Upgrade to 2.3, or pass a collate_fn that carries the attributes over."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "batch_size=2"
# new = "batch_size=2, collate_fn=lambda b: Clip(dataloader.default_collate(b), b[0].rate)"
# ///
import torch
from torch.utils.data import dataloader


class Clip(dict):
    def __init__(self, items, rate=16000):
        super().__init__(items)
        self.rate = rate


torch.set_num_threads(1)
clips = [Clip({"wave": torch.zeros(4)}, rate=44100) for _ in range(2)]
batch = next(iter(dataloader.DataLoader(clips, batch_size=2)))
got, want = batch.rate, clips[0].rate
assert got == want, f"the batch lost its samples' attribute: {got} instead of {want}"
