# /// script
# [tool.torch-repro]
# title = "DataLoader skips the __getitem__ of a Subset subclass"
# source = "https://github.com/pytorch/pytorch/issues/163184"
# kind = "bug"
# expect = "the loader skipped"
# seen-on = "2.8.0"
# cause = """\
#   DataLoader fetches a batch through __getitems__ where a dataset has it, and Subset gained that \
#   method in 2.1. It reads the underlying dataset directly, so a subclass's __getitem__ never \
#   runs. From 2.11, such a subclass is refused.\
# """
# workaround = "Set __getitems__ to None in the subclass, or override it too."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "(position) - 20"
# new = "(position) - 20\n\n    __getitems__ = None"
# ///
import torch
from torch.utils.data import DataLoader, Subset


class Centred(Subset):
    def __getitem__(self, position):
        return super().__getitem__(position) - 20


torch.set_num_threads(1)
split = Centred([10, 20, 30, 40], [0, 2])
got = next(iter(DataLoader(split, batch_size=2))).tolist()
want = [split[0], split[1]]
assert got == want, f"the loader skipped the subclass's transform: {got} instead of {want}"
