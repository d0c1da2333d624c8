# /// script
# [tool.torch-repro]
# title = "A custom Sampler can no longer pass its dataset to the base class"
# source = "https://github.com/labomics/midas/issues/28"
# kind = "change"
# expect = "takes exactly one argument"
# seen-on = "2.10.0"
# cause = """\
#   Sampler's constructor took a data_source that it never used, and was removed in 2.10. The \
#   argument now reaches object.__init__, which takes none.\
# """
# workaround = "Drop the call to the base class's constructor."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "        super().__init__(dataset)\n"
# new = ""
# ///
import torch
from torch.utils.data import DataLoader, Sampler


class EveryOther(Sampler):
    def __init__(self, dataset):
        super().__init__(dataset)
        self.positions = range(0, len(dataset), 2)

    def __iter__(self):
        return iter(self.positions)


torch.set_num_threads(1)
samples = torch.arange(6)
list(DataLoader(samples, sampler=EveryOther(samples)))
