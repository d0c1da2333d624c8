# /// script
# [tool.torch-repro]
# title = "torch.load with mmap=True refuses a pathlib.Path"
# source = "https://github.com/pytorch/pytorch/issues/116103"
# kind = "bug"
# seen-on = "2.1.2"
# cause = """\
#   Before it maps the file, torch.load checks that its name is a str. A Path fails that check, \
#   though torch.load takes one without mmap.\
# """
# workaround = "Upgrade to 2.3, or pass the path as a str."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "torch.load(checkpoint,"
# new = "torch.load(str(checkpoint),"
# ///
import pathlib
import tempfile

import torch

torch.set_num_threads(1)
with tempfile.TemporaryDirectory() as folder:
    checkpoint = pathlib.Path(folder, "last.pt")
    torch.save({"bias": torch.zeros(4)}, checkpoint)
    torch.load(checkpoint, mmap=True)
